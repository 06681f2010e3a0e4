"""Reads on-demand prices from a CSV file, however a spreadsheet saved it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rabbet.cloud.aws.pricing.prices import Prices

LARGEST_FILE_BYTES = 8 * 2**20
COLUMNS = ("region", "instance_type", "on_demand_usd_per_hour")
_HIGHEST_PRICE = 5000
_MOST_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_TYPE = re.compile(r"[a-z][a-z0-9-]*\.[a-z0-9-]+")
_REGION = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+")
_DOLLARS = re.compile(r"^(us\$|\$|usd)|(us\$|\$|usd)$")
# No instance costs a thousand dollars an hour, so a lone comma or point is always the decimal mark.
_NUMBER = re.compile(r"\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2})?")
_NO_PRICE = ("", "-", "n/a", "#n/a", "na", "null", "none")


class PriceFileError(ValueError):
    """The price file is unusable. The message names the file, the line and the fix."""


class _Row(Struct, frozen=True):
    line: int
    region: str
    instance_type: str
    price: float


def read_prices(path: Path | str, region: str) -> Prices:
    """The file's prices for the region. A file that has only one region serves for any, with a note."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise PriceFileError(f"{path}: cannot read the price file: {error.strerror}") from None
    return parse_prices(data, region, str(path))


def parse_prices(data: bytes, region: str, name: str) -> Prices:
    by_region: dict[str, dict[str, _Row]] = {}
    for row in _rows(_text(data, name), name):
        first = by_region.setdefault(row.region, {}).setdefault(row.instance_type, row)
        if first.price != row.price:
            raise PriceFileError(
                f"{name}:{row.line}: {row.instance_type} costs {row.price:g} here and {first.price:g} "
                f"on line {first.line}; keep one of the two"
            )
    if not by_region:
        raise PriceFileError(f"{name}: there are no prices under the header; add rows like us-east-1,m5.large,0.096")
    if region not in by_region and len(by_region) > 1:
        raise PriceFileError(
            f"{name}: has prices for {', '.join(sorted(by_region))} but none for {region}; "
            "add that region, or keep the rows of only one"
        )
    used = region if region in by_region else next(iter(by_region))
    note = "" if used == region else f"{name} has prices only for {used}; they are used for {region}."
    return Prices("file", {kind: row.price for kind, row in by_region[used].items()}, note=note)


def _text(data: bytes, name: str) -> str:
    if len(data) > LARGEST_FILE_BYTES:
        raise PriceFileError(f"{name}: a price file may be at most {LARGEST_FILE_BYTES >> 20} MiB; drop other regions")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise PriceFileError(f"{name}: this is a workbook or an archive, not text; save it as CSV")
    # The columns that are read are ASCII, so a byte that is replaced in a title or a note changes no price.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return re.sub("[\ufeff\u200b\x1a\0]", "", text)


def _rows(text: str, name: str) -> Iterator[_Row]:
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(lines, name)
    places = [header.index(column) for column in COLUMNS]
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    line = start + 2
    try:
        for record in reader:
            cells = [unicodedata.normalize("NFKC", cell).strip().lower() for cell in record]
            if any(cells[len(header) :]):
                raise ValueError(f"the row has more cells than the header; put a price like 0{delimiter}5 in quotes")
            if _headings(cells) != header and (row := _row(line, cells, places)):
                yield row
            line = start + 2 + reader.line_num
    except (ValueError, csv.Error) as error:
        raise PriceFileError(f"{name}:{line}: {error}") from None


def _find_header(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            header = _headings(line[:4096].split(delimiter))
            if all(column in header for column in COLUMNS):
                if twice := [column for column in COLUMNS if header.count(column) > 1]:
                    raise PriceFileError(f"{name}:{index + 1}: there are two columns called {twice[0]}; keep one")
                return index, delimiter, header
    raise PriceFileError(f"{name}:1: no header names the three columns; start the file with {','.join(COLUMNS)}")


def _headings(cells: list[str]) -> list[str]:
    """Normalised column names: "Instance Type" and "instanceType" are both instance_type. Empty trailing cells go."""
    known = {column.replace("_", ""): column for column in COLUMNS}
    letters = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    while letters and not letters[-1]:
        letters.pop()
    return [known.get(each, each) for each in letters]


def _row(line: int, cells: list[str], places: list[int]) -> _Row | None:
    filled = [cell for cell in cells if cell]
    if not filled or filled[0].startswith("#") or filled[0].rstrip(":") in ("total", "totals", "sum"):
        return None
    region, kind, price = (cells[place].removeprefix("'") if place < len(cells) else "" for place in places)
    if "\n" in region + kind + price:
        raise ValueError("a quote is opened here and not closed; close it")
    if len(filled) == 1 and not _TYPE.search(filled[0]):
        return None  # A note under the table.
    if not _REGION.fullmatch(region):
        raise ValueError(f"{region[:40]!r} is not a region; write it as in us-east-1")
    if not _TYPE.fullmatch(kind):
        raise ValueError(f"{kind[:40]!r} is not an instance type; write it as in m5.large")
    if price in _NO_PRICE:
        raise ValueError(f"{kind} has no price; give one, or delete the row so that the type is not launched")
    number = _DOLLARS.sub("", price).strip()
    amount = float(number.replace(",", ".")) if _NUMBER.fullmatch(number) else 0
    if not 0 < amount <= _HIGHEST_PRICE:
        raise ValueError(f"{price[:40]!r} is not a price; write US dollars an hour, above 0, as in 0.096")
    return _Row(line, region, kind, amount)
