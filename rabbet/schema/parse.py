"""Parses JSON into a model, and says in plain words where it does not match."""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rabbet.schema.fields import Entries, Member, Model, RefusalError, Shape, Version, members
from rabbet.schema.findings import Finding, Findings, Path, closest, either, finding, format_path

M = TypeVar("M", bound=Model)

EXPAND_FIRST = "expand the variable first"
DEEPEST = 32
MOST_VALUES = 5000
_MOST_PROBLEMS = 100
_CONTAINERS = (dict, list)
_EXPECTED = {
    "string_type": "a string",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}


class TooLargeError(ValueError):
    """A manifest is too large or too deeply nested to check."""


def plain(value: object) -> Any:
    """A copy, as the API server hands it on: without null fields, and with 2.0 as 2."""
    remaining = MOST_VALUES

    def copy(value: object, depth: int) -> Any:
        nonlocal remaining
        if not isinstance(value, _CONTAINERS):
            return json_number(value) if isinstance(value, float) else value
        remaining -= len(value)
        if depth > DEEPEST or remaining < 0:
            raise TooLargeError(f"has more than {MOST_VALUES} values, or is nested more than {DEEPEST} deep")
        if isinstance(value, list):
            return [each if type(each) is str else copy(each, depth + 1) for each in value]
        return {
            key: each if type(each) is str else copy(each, depth + 1) for key, each in value.items() if each is not None
        }

    return copy(value, 0)


def parse(model: type[M], data: object, at: Path, findings: Findings, version: Version | None = None) -> M:
    """The model of all that is well-formed in `data`, which holds JSON values. The rest is refused.

    Given a `version`, so are the fields of the other.
    """
    try:
        holder = {"": plain(data)}
    except TooLargeError as excess:
        findings.problems.append(Finding(at, str(excess), "make it smaller"))
        findings.set_aside(at)
        return model()
    try:
        parsed = model.model_validate(holder[""])
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
        findings.problems += [_explain(model, at, error) for error in errors[:_MOST_PROBLEMS]]
        for error in errors:
            removed = _remove(holder, ("", *error["loc"]))[1:]
            findings.set_aside((*at, *(_meant(model, error) if len(errors) <= _MOST_PROBLEMS else removed)))
            findings.set_aside((*at, *removed))
        parsed = model.model_validate(holder.get("", {}))
    _check_presence(parsed, at, version, findings)
    return parsed


def _check_presence(model: Model, at: Path, version: Version | None, findings: Findings) -> None:
    written = model.model_fields_set
    for member in _checked_members(type(model)):
        about = member.about
        if not about.required and member.attribute not in written:
            continue
        path = (*at, member.key)
        if member.attribute not in written:
            findings.refuse(path, "is required", f"add it ({about.description.split('. ')[0].rstrip('.')})")
            continue
        value = getattr(model, member.attribute)
        if version and about.only not in (None, version):
            fix = about.instead or f"remove it, or move to {about.only}"
            findings.problems.append(Finding(path, f"belongs to {about.only}, not {version}", fix))
        if member.entries:
            _check_size(len(value), member.entries, path, findings)
        if member.shape.model:
            _check_presence(value, path, version, findings)
        elif member.shape.item and member.shape.item.model:
            for index, entry in enumerate(value):
                _check_presence(entry, (*path, index), version, findings)


@cache
def _checked_members(model: type[Model]) -> list[Member]:
    """The fields that need more than pydantic's check."""
    return [
        member
        for member in members(model).values()
        if member.about.required or member.about.only or member.entries or (member.shape.item or member.shape).model
    ]


def _check_size(size: int, entries: Entries, at: Path, findings: Findings) -> None:
    if size > entries.most:
        findings.problems.append(Finding(at, f"has {size} entries", f"use at most {entries.most}"))
    elif size < entries.least:
        findings.refuse(at, "is empty", "add at least one entry")


def _remove(holder: dict[str, Any], location: Path) -> Path:
    """Takes out the value, or the whole list that it is an entry of, since other entries must keep their index."""
    while isinstance(location[-1], int) or location[-1] == "[key]":
        location = location[:-1]
    parent: Any = holder
    for step in location[:-1]:
        if isinstance(parent, dict) and step not in parent:
            return location
        parent = parent[step]
    parent.pop(location[-1], None)
    return location


def _explain(model: type[Model], at: Path, error: ErrorDetails) -> Finding:
    path, value = (*at, *error["loc"]), error["input"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, RefusalError):
        is_unexpanded = isinstance(value, str) and "${" in value
        return finding(path, cause.message, EXPAND_FIRST if is_unexpanded else cause.fix, value)
    if error["type"] == "extra_forbidden":
        return Finding(path, "is not a known field", _fix_for_unknown(model, at, error["loc"]))
    expected = _EXPECTED.get(error["type"], "valid text")
    fix = f"write {expected}"
    if error["type"] == "string_type" and isinstance(value, int | float):
        fix = "put it in quotes"
    elif error["type"] in ("int_type", "bool_type") and isinstance(value, str):
        fix += ", without quotes"
    elif error["type"] == "list_type":
        fix += ", with '- ' before each entry"
    return finding(path, f"is not {expected}", fix, None if isinstance(value, list) else value)


def _siblings(model: type[Model], location: Path) -> list[str]:
    shape = Shape(model, ())
    for step in location[:-1]:
        shape = members(shape.model)[str(step)].shape if shape.model else shape.item or shape
    return list(members(shape.model)) if shape.model else []


def _meant(model: type[Model], error: ErrorDetails) -> Path:
    """Where a misspelt field belongs, so that it is not also reported as missing."""
    location = error["loc"]
    guess = closest(location[-1], _siblings(model, location)) if error["type"] == "extra_forbidden" else None
    return (*location[:-1], guess) if guess else location


def _fix_for_unknown(model: type[Model], at: Path, location: Path) -> str:
    siblings = _siblings(model, location)
    if guess := closest(location[-1], siblings):
        return f"did you mean `{guess}`?"
    if homes := [format_path(path) for path in _places(model, at) if path[-1] == location[-1]]:
        return f"move it to {either(homes)}"
    return f"remove it, or use {either(siblings)}" if 0 < len(siblings) <= 8 else "remove it"


def _places(model: type[Model], at: Path) -> Iterator[Path]:
    for member in members(model).values():
        yield (*at, member.key)
        if member.shape.model:
            yield from _places(member.shape.model, (*at, member.key))


def json_number(number: float) -> int | float:
    """The number as it reaches the API server: in JSON, where 2.0 is written as 2."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number
