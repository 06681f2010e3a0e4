"""Builds JSON values from libyaml's events, noting each field's line.

No recursion and a running count, so that neither deep nesting nor aliases that multiply can hang or crash the reader.
"""

import math
import re
from functools import lru_cache
from typing import Any

import yaml
from msgspec import Struct

from rabbet.files.envsubst import Variables, mask
from rabbet.files.errors import FieldPath, InputError
from rabbet.schema.parse import json_number

# What an unquoted YAML scalar means to kubectl.
#
# PyYAML would differ: to it `n` and `1e3` are text, `1:30` is 90 and `2026-01-01` is a date.
Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {"": None, "~": None}
_WORDS |= {
    spelling: value
    for value, words in ((True, ("y", "yes", "on", "true")), (False, ("n", "no", "off", "false")), (None, ("null",)))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400


@lru_cache(maxsize=8192)
def plain_scalar(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    base = 8 if _OCTAL.fullmatch(digits) else 0
    if (base or _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, base)) < 2**64:
        return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return json_number(number)
    return text


def key_text(value: Scalar) -> str:
    """A mapping key as text, which is all that JSON allows."""
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)


MAX_DEPTH = 100
MAX_ALIASED = 10_000_000
"""Characters that the aliases of one file may stand for."""

_Parser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_CORE_TAG = "tag:yaml.org,2002:"
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000]")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201d\u201c]")
_VALUE_WEIGHT = 8
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"
_HELM_HINT = "this looks like a Helm template; render it first, as in: helm template . | rabbet ... -f -"


class Tree(Struct):
    roots: list[Any]
    """One for each YAML document."""
    lines: dict[int, Any]
    """By a collection's id, the line of each of its keys or items."""

    def line(self, path: FieldPath) -> int:
        """The line of the field, or of the nearest one around it that is written. The path starts at `roots`."""
        line = 1
        value: Any = self.roots
        for step in path:
            try:
                line, value = self.lines[id(value)][step], value[step]
            except (LookupError, TypeError):
                break
        return line


class _Open(Struct):
    """A collection that has begun and not ended."""

    value: Any
    lines: Any
    line: int
    anchor: str | None
    weight_before: int
    depth: int = 1
    key: str | None = None
    key_line: int = 0
    is_merge: bool = False
    merged: frozenset[str] = frozenset()


def parse_yaml(name: str, text: str, variables: Variables) -> Tree:
    try:
        return _Builder(name, variables).build(text)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(name, text, error)) from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    def __init__(self, name: str, variables: Variables) -> None:
        self._name = name
        self._variables = variables
        self._stack = [_Open([], [], 1, None, 0)]
        self._lines: dict[int, Any] = {id(self._stack[0].value): self._stack[0].lines}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._weight = self._aliased = 0

    def build(self, text: str) -> Tree:
        next_event = _Parser(mask(text)).get_event
        while (event := next_event()) is not None:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent:
                self._begin(event, {}, {})
            elif kind is yaml.SequenceStartEvent:
                self._begin(event, [], [])
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._end()
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentEndEvent:
                self._anchors.clear()
        return Tree(self._stack[0].value, self._lines)

    def _refuse(self, line: int, message: str) -> InputError:
        return InputError(f"{self._name}:{line}: {message}")

    def _scalar(self, event: Any) -> None:
        line, tag = event.start_mark.line + 1, event.tag
        text = self._variables.fill(event.value)
        value: object = text
        if tag is None and not event.style:
            if not text.isascii():
                self._check_pasted(text, line)
            value = plain_scalar(text)
        elif tag is not None and tag.removeprefix(_CORE_TAG) in ("int", "float", "bool", "null"):
            value = plain_scalar(text)
        weight = len(text) + _VALUE_WEIGHT
        self._weight += weight
        if event.anchor:
            self._anchors[event.anchor] = (value, weight, 0)
        self._add(value, line, is_merge=text == "<<" and not event.style)

    def _check_pasted(self, text: str, line: int) -> None:
        """Refuses look-alike characters that come with text pasted from a web page or word processor."""
        if _ODD_SPACE.match(text) or re.search(f"(^-|:){_ODD_SPACE.pattern}", text):
            raise self._refuse(line, "this line has a non-breaking or invisible space; retype it with plain spaces")
        if _CURLY_QUOTED.fullmatch(text):
            raise self._refuse(line, f'{text[:60]} has curly quotes; write straight ones (")')

    def _begin(self, event: Any, value: object, lines: object) -> None:
        line = event.start_mark.line + 1
        if len(self._stack) > MAX_DEPTH:
            raise self._refuse(line, _TOO_DEEP)
        self._lines[id(value)] = lines
        self._stack.append(_Open(value, lines, line, event.anchor, self._weight))
        self._weight += _VALUE_WEIGHT

    def _end(self) -> None:
        done = self._stack.pop()
        if done.anchor:
            self._anchors[done.anchor] = (done.value, self._weight - done.weight_before, done.depth)
        self._stack[-1].depth = max(self._stack[-1].depth, done.depth + 1)
        self._add(done.value, done.line)

    def _alias(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors:
            raise self._refuse(line, f"*{event.anchor} needs a finished &{event.anchor} earlier in the same document")
        value, weight, depth = self._anchors[event.anchor]
        self._weight += weight
        self._aliased += weight
        if self._aliased > MAX_ALIASED:
            raise self._refuse(line, f"aliases expand to more than {MAX_ALIASED:,} characters, which is the limit")
        if len(self._stack) - 1 + depth > MAX_DEPTH:
            raise self._refuse(line, _TOO_DEEP)
        self._stack[-1].depth = max(self._stack[-1].depth, depth + 1)
        self._add(value, line)

    def _add(self, value: Any, line: int, is_merge: bool = False) -> None:
        top = self._stack[-1]
        if type(top.value) is list:
            top.value.append(value)
            top.lines.append(line)
        elif top.key is None:
            if isinstance(value, dict | list):
                raise self._refuse(line, f"a key must be text; {_HELM_HINT}")
            top.key, top.key_line, top.is_merge = value if type(value) is str else key_text(value), line, is_merge
        else:
            key, top.key = top.key, None
            if top.is_merge:
                self._merge(top, value)
                return
            if key in top.value and key not in top.merged and top.value[key] != value:
                problem = f"{key[:60]!r} is already set on line {top.lines[key]}"
                fix = "put a line with --- between two objects" if len(self._stack) == 2 else "remove one of the two"
                raise self._refuse(top.key_line, f"{problem}; {fix}")
            top.value[key], top.lines[key] = value, top.key_line

    def _merge(self, into: _Open, value: Any) -> None:
        # As in kubectl, and unlike the YAML specification, a merge overwrites the keys written above it.
        for source in reversed(value if isinstance(value, list) else [value]):
            if not isinstance(source, dict):
                raise self._refuse(into.key_line, "<< takes a mapping or a list of mappings, as in <<: *defaults")
            into.value.update(source)
            into.lines.update(self._lines[id(source)])
            into.merged = into.merged.union(source)


def _syntax_message(name: str, text: str, error: yaml.MarkedYAMLError) -> str:
    lines = text.split("\n")
    at = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line if error.context_mark else at, at)
    if "nesting depth" in str(error.problem):
        return f"{name}:{at + 1}: {_TOO_DEEP}"
    message = f"{name}:{at + 1}: not valid YAML: {error.problem}"
    if began != at:
        message += f" ({error.context}, begun on line {began + 1})"
    near = f"{lines[began]}\n{lines[at]}"
    if re.search(r"^ *\t", near, re.MULTILINE):
        return f"{message}; indent with spaces, not tabs"
    if _ODD_SPACE.search(near):
        return f"{message}; the line has a non-breaking or invisible space, so retype it with plain spaces"
    if "```" in near:
        return f"{message}; remove the ``` lines, which belong to Markdown"
    if comment := re.search(r"^\s*(//|/\*)", text, re.MULTILINE):
        return f"{message}; remove the {comment[1]} comment on line {text.count(chr(10), 0, comment.start(1)) + 1}"
    if "{{" in near:
        return f"{message}; {_HELM_HINT}"
    return f"{message}; check the indentation, brackets and quotes here and on the line before"
