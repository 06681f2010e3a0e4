"""Finds the files that `-f` names, and reads their text."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from rabbet.files.errors import InputError

MAX_BYTES = 128 * 2**20
"""The size limit of all the input together."""
STDIN = "-"

_SUFFIXES = (".yaml", ".yml", ".json")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


class SourceText(Struct, frozen=True):
    name: str
    text: str
    is_from_folder: bool = False


def read_sources(paths: Sequence[str | Path]) -> list[SourceText]:
    """Reads each file once, and checks the total size before any is parsed."""
    sources, seen, bytes_left = [], set(), MAX_BYTES
    for path, is_from_folder in _files(paths):
        name = str(path) if path else "stdin"
        try:
            identity = path and path.resolve()
            if identity in seen:
                continue
            seen.add(identity)
            raw = _read(path, bytes_left)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{name}: cannot read it: {getattr(error, 'strerror', None) or error}") from None
        if raw is None or len(raw) > bytes_left:
            raise InputError(f"{name}: the input is larger than {MAX_BYTES >> 20} MiB, which is the limit")
        bytes_left -= len(raw)
        sources.append(SourceText(name, decode_text(name, raw), is_from_folder))
    return sources


def _files(paths: Sequence[str | Path]) -> Iterator[tuple[Path | None, bool]]:
    for given in map(str, paths):
        if given == STDIN:
            yield None, False
        elif re.match(r"https?://", given):
            raise InputError(f"{given}: URLs are not read; download it, or pipe it in with -f -")
        elif not given:
            raise InputError("-f needs a file, a folder or -, and was given an empty name")
        elif (found := _folder(Path(given))) is None:
            yield Path(given), False
        else:
            yield from ((path, True) for path in found)


def _folder(folder: Path) -> list[Path] | None:
    try:
        if not folder.is_dir():
            return None
        found = list(_manifests_under(folder))
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot read it: {error.strerror}") from None
    if not found:
        raise InputError(f"{folder}: this folder has no .yaml, .yml or .json file")
    return found


def _manifests_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _manifests_under(path)
        elif path.suffix.lower() in _SUFFIXES and path.is_file():
            yield path


def _read(path: Path | None, bytes_left: int) -> bytes | None:
    if path is None:
        return sys.stdin.buffer.read(bytes_left + 1)
    if path.stat().st_size > bytes_left:
        return None
    with path.open("rb") as file:
        return file.read(bytes_left + 1)


def decode_text(name: str, raw: bytes) -> str:
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        problem = f"byte 0x{error.object[error.start]:02X} is not {error.encoding.upper()} text"
        raise InputError(f"{name}:{line}: {problem}; retype that character, or save the file as UTF-8") from None
    # Files joined with cat keep their byte order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{name}:{line}: control character {control[0]!r}; this is not a YAML or JSON text file")
    return text
