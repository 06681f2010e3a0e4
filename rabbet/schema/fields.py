"""How the models declare a field. One declaration gives the validation, the CRD schema and the field reference.

Every field has a stand-in default, the required ones too. A refused value can then be taken out and the rest of the
manifest still be checked.
"""

import re
import types
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Self, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from rabbet.api.durations import DurationError, parse_duration
from rabbet.schema.findings import choose_from

T = TypeVar("T")

_LONGEST_DOMAIN = 253


class Version(StrEnum):
    """An API version of Karpenter's kinds."""

    V1 = "v1"
    V1BETA1 = "v1beta1"


class RefusalError(ValueError):
    """A value is invalid. It carries a message and a fix."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message, self.fix = message, fix


@dataclass(frozen=True)
class Cel:
    """A rule for the API server to apply while the webhook is down. It must hold in both versions."""

    rule: str
    message: str


class Model(BaseModel):
    """The base of the manifest models."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)
    cel: ClassVar[tuple[Cel, ...]] = ()

    def has(self, name: str) -> bool:
        return name in self.model_fields_set

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """A model never changes, yet pydantic would copy each one that is a field's default."""
        return self


@dataclass(frozen=True)
class About:
    """A field's description, default and versions."""

    description: str
    required: bool = False
    """In both versions."""
    only: Version | None = None
    instead: str = ""
    """What to do about this field in the version that lacks it."""
    default: str = ""
    """For people to read."""
    schema_default: object = None


class _Check:
    def check(self, value: Any) -> Any:
        raise NotImplementedError

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self.check, handler(source))


@dataclass(frozen=True)
class Text(_Check):
    """A string of a given form. The pattern must mean the same in Python and in Go."""

    noun: str
    pattern: str
    fix: str
    longest: int | None = None

    def matches(self, value: str) -> bool:
        return (self.longest is None or len(value) <= self.longest) and bool(self._compiled.fullmatch(value))

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def check(self, value: str) -> str:
        if self.longest is not None and len(value) > self.longest:
            raise RefusalError(f"is {len(value)} characters long", f"use at most {self.longest}")
        if not self._compiled.fullmatch(value):
            raise RefusalError(f"is not {self.noun}", self.fix)
        return value


@dataclass(frozen=True)
class DurationText(Text):
    """A string that must be a duration."""

    def check(self, value: str) -> str:
        if super().check(value)[0].isdigit():
            try:
                parse_duration(value)
            except DurationError:
                raise RefusalError("is too long a time", "use at most 2562047h") from None
        return value


@dataclass(frozen=True)
class QualifiedName(Text):
    """A name with an optional prefix. No pattern that Go takes can also limit the prefix's length."""

    def matches(self, value: str) -> bool:
        return value.find("/") <= _LONGEST_DOMAIN and super().matches(value)

    def check(self, value: str) -> str:
        if (length := value.find("/")) > _LONGEST_DOMAIN:
            raise RefusalError(f"has a prefix of {length} characters", f"use at most {_LONGEST_DOMAIN} before the '/'")
        return super().check(value)


@dataclass(frozen=True)
class OneOf(_Check):
    """A string from a closed set."""

    choices: tuple[str, ...]

    def check(self, value: str) -> str:
        if value not in self.choices:
            raise RefusalError("is not a known value", choose_from(value, self.choices))
        return value


@dataclass(frozen=True)
class Between(_Check):
    """A whole number within bounds."""

    lowest: int = -(2**31)
    highest: int = 2**31 - 1

    def check(self, value: int) -> int:
        if not self.lowest <= value <= self.highest:
            raise RefusalError("is out of range", f"use a whole number from {self.lowest} to {self.highest}")
        return value


@dataclass(frozen=True)
class Entries:
    """How long a list or a map may be. Checked apart from the types, so that the entries are checked too."""

    most: int
    least: int = 0


class IntOrString(_Check):
    """A quantity, written as a whole number or a string."""

    PATTERN = r"[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?"

    def check(self, value: object) -> object:
        if isinstance(value, float):
            raise RefusalError("is a fraction, which Kubernetes takes only as a string", f'write "{value}" in quotes')
        is_whole = type(value) is int and abs(value) < 2**63
        if not is_whole and not (isinstance(value, str) and len(value) <= 64 and re.fullmatch(self.PATTERN, value)):
            raise RefusalError("is not a quantity", "write a number with an optional unit, as in 100, 500m or 400Gi")
        return value

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.check)


class DateTime:
    """Marks a string that the API server checks as a timestamp."""


def named(alias: str) -> Any:
    """Sets the key of a field that is not the plain camel case of its attribute."""
    return Field(alias=alias)


_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_NAME_FIX = "use up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit"
_TIME = r"([0-9]+[smh])+"
_TIME_FIX = "use whole hours, minutes and seconds, as in 720h, 1h30m or 0s"

LABEL_KEY = QualifiedName(
    "a label key",
    f"({_DOMAIN}/)?{_NAME}",
    f"after an optional lower-case prefix of up to {_LONGEST_DOMAIN} characters and '/', {_NAME_FIX}",
    317,
)
# Karpenter's NodeClaim CRD takes one character fewer than Kubernetes does.
REQUIREMENT_KEY = replace(LABEL_KEY, longest=316)
LABEL_VALUE = Text("a label value", f"({_NAME})?", _NAME_FIX, 63)
TAINT_VALUE = Text("a taint value", _NAME, f"leave it out, or {_NAME_FIX}", 63)
OBJECT_NAME = Text("an object's name", _DOMAIN, "use lower-case letters, digits, '-' and '.'", _LONGEST_DOMAIN)

Filled = Annotated[str, Text("allowed to be empty", r"[\s\S]+", "give a value")]
Duration = Annotated[str, DurationText("a duration", _TIME, _TIME_FIX, 64)]
DurationOrNever = Annotated[str, DurationText("a duration", f"{_TIME}|Never", f"{_TIME_FIX}, or Never", 64)]
Quantity = Annotated[int | str, IntOrString()]
Count = Annotated[int, Between(0)]
Int64 = Annotated[int, Between(0, 2**63 - 1)]
Timestamp = Annotated[
    str,
    Text(
        "a timestamp",
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})",
        "write it as in 2026-01-31T12:00:00Z",
    ),
    DateTime(),
]


@dataclass(frozen=True)
class Shape:
    """A field's type with its markers, free of `Annotated` and `| None`."""

    base: Any
    markers: tuple[object, ...]
    item: "Shape | None" = None
    """Of a list's entries, or a map's values."""

    def marker(self, kind: type[T]) -> T | None:
        return next((marker for marker in self.markers if isinstance(marker, kind)), None)

    @cached_property
    def model(self) -> type[Model] | None:
        return self.base if isinstance(self.base, type) and issubclass(self.base, Model) else None


@dataclass(frozen=True)
class Member:
    """One field of a model."""

    attribute: str
    key: str
    shape: Shape
    about: About

    @cached_property
    def entries(self) -> Entries | None:
        return self.shape.marker(Entries)


@cache
def members(model: type[Model]) -> dict[str, Member]:
    """A model's fields, by the key that manifests use."""
    return {member.key: member for member in _members(model)}


def _members(model: type[Model]) -> Iterator[Member]:
    for attribute, info in model.model_fields.items():
        shape = _shape(info.annotation, tuple(info.metadata))
        yield Member(attribute, info.alias or to_camel(attribute), shape, shape.marker(About) or About(""))


def _shape(annotation: Any, markers: tuple[object, ...] = ()) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _shape(arguments[0], markers + arguments[1:])
    if origin in (Union, types.UnionType):
        return _shape(arguments[0], markers)
    if origin in (list, dict):
        return Shape(origin, markers, _shape(arguments[-1]))
    return Shape(annotation, markers)
