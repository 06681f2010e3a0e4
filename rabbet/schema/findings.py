"""What is wrong with a manifest, or only suspicious: where, which value, and what to do about it."""

import difflib
import json
import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

Path = tuple[str | int, ...]

USER_DATA: Path = ("spec", "userData")
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_SHOWN = 100


class Finding(Struct, frozen=True):
    """One problem or warning about a manifest."""

    path: Path
    message: str
    """Continues a sentence that starts with the value, or else with the field."""
    fix: str = ""
    value: str | None = None
    """As JSON, cut short."""

    @property
    def field(self) -> str:
        return format_path(self.path)

    @property
    def explanation(self) -> str:
        text = self.message if self.value is None else f"{self.value} {self.message}"
        return f"{text}; {self.fix}" if self.fix else text

    def __str__(self) -> str:
        return f"{self.field}: {self.explanation}" if self.path else self.explanation


class Findings:
    """Collects the problems and warnings of a manifest, so that one attempt shows every mistake."""

    def __init__(self) -> None:
        self.problems: list[Finding] = []
        self.warnings: list[Finding] = []
        self._set_aside: set[Path] = set()
        self._above_set_aside: set[Path] = set()

    def refuse(self, path: Path, message: str, fix: str, value: object = None) -> None:
        if self.is_intact(path):
            self.problems.append(finding(path, message, fix, value))

    def warn(self, path: Path, message: str, fix: str = "", value: object = None) -> None:
        if self.is_intact(path):
            self.warnings.append(finding(path, message, fix, value))

    def extend(self, other: "Findings") -> None:
        """Adds what was found in another part of the manifest."""
        self.problems += other.problems
        self.warnings += other.warnings

    def set_aside(self, path: Path) -> None:
        """Notes a value that is refused and taken out. Rules that then miss it have nothing new to say."""
        self._set_aside.add(path)
        self._above_set_aside.update(path[:length] for length in range(len(path)))

    def is_intact(self, path: Path) -> bool:
        return not self._set_aside or not (
            path in self._above_set_aside or any(path[:length] in self._set_aside for length in range(len(path) + 1))
        )


def finding(path: Path, message: str, fix: str = "", value: object = None) -> Finding:
    # Findings end up in logs, and user data often holds secrets, even under a misspelt key.
    is_shown = value is not None and not isinstance(value, dict) and path[:2] != USER_DATA
    return Finding(path, message, fix, shown(value) if is_shown else None)


def shown(value: object) -> str:
    text = json.dumps(value[: _LONGEST_SHOWN + 1] if isinstance(value, str | list) else value, default=str)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def find(value: object, path: Path) -> object:
    """What a manifest has at a path of keys, if anything."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def format_path(path: Path) -> str:
    steps = [_format_step(step if isinstance(step, int) else step[: _LONGEST_SHOWN + 1]) for step in path]
    return "".join(steps).removeprefix(".")


@lru_cache(maxsize=1024)
def _format_step(step: str | int) -> str:
    return f".{step}" if isinstance(step, str) and _PLAIN_KEY.fullmatch(step) else f"[{shown(step)}]"


def closest(word: object, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    return _closest(str(word)[:_LONGEST_SHOWN].lower(), tuple(known), cutoff)


@lru_cache(maxsize=256)
def _closest(word: str, known: tuple[str, ...], cutoff: float) -> str | None:
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(word, by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def choose_from(word: object, known: Iterable[str]) -> str:
    """The fix for a value outside a short, closed set."""
    choices = list(known)
    guess = closest(word, choices)
    return f"use {either(choices)}" + (f" (did you mean `{guess}`?)" if guess else "")
