"""Filters and pages, which all of EC2's Describe calls share."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rabbet.sandbox.ec2.protocol.wire import AwsError, Document

MAX_FILTER_VALUES = 200


def select(items: Iterable[Document], params: Document, paths: Mapping[str, str]) -> list[Document]:
    """The items that pass every filter, even repeats of one name. `paths` maps a filter to a dotted path."""
    filters = params.get("Filters", ())
    if sum(len(entry.get("Values", ())) for entry in filters) > MAX_FILTER_VALUES:
        raise AwsError("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
    chosen = list(items)
    for entry in filters:
        values_of = _reader(entry.get("Name", ""), paths)
        wanted = re.compile("|".join(_pattern(value) for value in entry.get("Values", ())), re.DOTALL)
        chosen = [item for item in chosen if any(wanted.fullmatch(value) for value in values_of(item))]
    return chosen


def _reader(name: str, paths: Mapping[str, str]) -> Callable[[Document], Iterable[str]]:
    if name.startswith("tag:"):
        return lambda item: (tag["Value"] for tag in item.get("Tags", ()) if tag["Key"] == name[4:])
    path = {"tag-key": "Tags.Key", "tag-value": "Tags.Value", **paths}.get(name)
    if path is None:
        raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid")
    steps = path.split(".")
    return lambda item: _values_at(item, steps)


def _values_at(node: Any, steps: list[str]) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _values_at(item, steps)
    elif node is not None and steps:
        yield from _values_at(node.get(steps[0]), steps[1:])
    elif node is not None:
        yield str(node).lower() if isinstance(node, bool) else str(node)


def _pattern(value: str) -> str:
    tokens = re.findall(r"\\.|.", value, re.DOTALL)
    return "".join({"*": ".*", "?": "."}.get(token) or re.escape(token[-1]) for token in tokens)


def named(items: Iterable[Document], key: str, wanted: list[str] | None, missing_code: str) -> list[Document]:
    """The items asked for by id or name, or all. One unknown name fails the whole call."""
    if not wanted:
        return list(items)
    by_key = {item[key]: item for item in items}
    if missing := [name for name in wanted if name not in by_key]:
        raise AwsError(missing_code, f"The ID '{', '.join(missing)}' does not exist")
    return [by_key[name] for name in dict.fromkeys(wanted)]


def page(
    items: Iterable[Document], params: Document, keys: tuple[str, ...], *, most: int, always: bool = False
) -> tuple[list[Document], str | None]:
    """One page and the token of the next. With `always`, a caller who asks for no page size still gets `most`.

    The token names the last item sent, so that an item which leaves the list between pages hides no other.
    """
    size = params.get("MaxResults", most if always else None)
    if size is not None and not 1 <= size <= most:
        raise AwsError("InvalidParameterValue", f"Value ({size}) for parameter maxResults is invalid: at most {most}")
    try:
        after = base64.b64decode(params.get("NextToken", ""), validate=True).decode()
    except ValueError:
        raise AwsError("InvalidPaginationToken", "The pagination token is not valid") from None
    ordered = sorted(((" ".join(item[key] for key in keys), item) for item in items), key=lambda pair: pair[0])
    rest = [pair for pair in ordered if pair[0] > after]
    token = base64.b64encode(rest[size - 1][0].encode()).decode() if size and len(rest) > size else None
    return [item for _, item in rest[:size]], token
