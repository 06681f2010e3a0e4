"""Small checks of JSON values that compose into a schema. Each returns the value without nulls or unread fields.

The decoders of rabbet.api trust the API server and pass over what they do not know. A file has had no such check, and
a misspelt `nodeSelector` that went unnoticed would give a confident plan for the wrong nodes.
"""

import difflib
import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from rabbet.api.quantity import QuantityError, parse_quantity
from rabbet.schema.variables import VARIABLE

Check = Callable[[Any], Any]


class FieldError(Exception):
    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = list(path)


def wrong(value: object, problem: str) -> FieldError:
    if isinstance(value, str) and (variable := VARIABLE.search(value)):
        return FieldError(f"{variable[0]} has no value; export {variable[1]}")
    return FieldError(problem)


def _shown(value: object) -> str:
    return "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else json.dumps(value)[:60]


def text(value: object) -> str:
    if isinstance(value, str):
        return value
    fix = "" if isinstance(value, list | dict) else "; put it in quotes"
    raise FieldError(f"must be text, and YAML reads this as {_shown(value)}{fix}")


def flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise wrong(value, f"must be true or false without quotes, not {_shown(value)}")


def whole(lowest: int = -(2**63), highest: int = 2**63 - 1) -> Check:
    def check(value: object) -> int:
        if type(value) is not int:
            raise wrong(value, f"must be a whole number without quotes, not {_shown(value)}")
        if not lowest <= value <= highest:
            raise FieldError(f"must be {f'at least {lowest}' if value < lowest else f'at most {highest}'}, not {value}")
        return value

    return check


def quantity(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise FieldError(f"must be a quantity such as 2, 500m or 4Gi, not {_shown(value)}")
    try:
        amount = parse_quantity(value)
    except QuantityError as error:
        raise wrong(value, str(error)) from None
    if amount < 0:
        raise FieldError(f"must not be negative, and is {value}")
    return value


def one_of(*choices: str) -> Check:
    def check(value: object) -> object:
        if value not in choices:
            raise wrong(value, f"{_shown(value)} is not one of {', '.join(filter(None, choices))}")
        return value

    return check


def anything(value: object) -> object:
    return value


def _within(step: str | int, check: Check, value: object) -> Any:
    try:
        return check(value)
    except FieldError as error:
        error.path.insert(0, step)
        raise


def list_of(item: Check) -> Check:
    def check(value: object) -> list[Any]:
        if not isinstance(value, list):
            raise wrong(value, f"must be a list, with `- ` before each entry, not {_shown(value)}")
        return [_within(index, item, each) for index, each in enumerate(value) if each is not None]

    return check


def _mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wrong(value, f"must be a mapping of `key: value` lines, not {_shown(value)}")
    return value


def map_of(item: Check) -> Check:
    return lambda value: {key: _within(key, item, each) for key, each in _mapping(value).items() if each is not None}


@lru_cache(maxsize=1024)
def closest(word: str, known: tuple[str, ...]) -> str | None:
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(unicodedata.normalize("NFKC", word[:100]).lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[matches[0]] if matches else None


def fields(
    read: Mapping[str, Check],
    *,
    required: Iterable[str] = (),
    unread: str | None = None,
    elsewhere: Mapping[str, str] | None = None,
    rule: Callable[[dict[str, Any]], None] | None = None,
) -> Check:
    """With no `unread`, any other field is refused.

    Otherwise it lists those that do not bear on scheduling. One in neither list is then taken to come from a newer
    Kubernetes, unless it resembles a field that is read or is one that belongs `elsewhere`.
    """
    passed_over, homes = frozenset((unread or "").split()), elsewhere or {}
    known = (*read, *sorted(passed_over))

    def check(value: object) -> dict[str, Any]:
        kept = {}
        for key, each in _mapping(value).items():
            if key in read:
                if each is not None:
                    kept[key] = _within(key, read[key], each)
            elif key in homes and key not in passed_over:
                raise FieldError(f"does not belong here; move it under {homes[key]}", key)
            elif key not in passed_over and (guess := closest(key, known)) in read:
                raise FieldError(f"is not a field; did you mean {guess}?", key)
            elif unread is None:
                raise FieldError(f"is not a field; the fields here are {', '.join(read)}", key)
        for key in required:
            if key not in kept:
                raise FieldError("is required", key)
        if rule:
            rule(kept)
        return kept

    return check
