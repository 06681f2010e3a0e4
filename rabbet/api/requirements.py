"""The requirement algebra: which values a label may have.

"The label is absent" is tracked like one more value, so that intersection is exact. Without that, `Exists` and
`NotIn [a]` together would lose the fact that the label must be there.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_BOUNDS = {"Gt": (1, None), "Gte": (0, None), "Lt": (None, -1), "Lte": (None, 0)}


class RequirementError(ValueError):
    """An expression is not a valid requirement."""


class Expression(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One requirement as manifests spell it."""

    key: str
    operator: str
    values: tuple[str, ...] = ()
    min_values: int | None = None

    def __str__(self) -> str:
        return f"{self.key} {self.operator}" + (f" [{', '.join(self.values)}]" if self.values else "")


class Requirement(Struct, frozen=True, cache_hash=True):
    """The values that one label may have.

    They are either exactly `values`, or (when `is_open`) anything within the inclusive bounds except `values`.
    """

    key: str
    values: frozenset[str] = frozenset()
    is_open: bool = False
    allows_absent: bool = False
    lowest: int | None = None
    highest: int | None = None
    min_values: int = 0

    @classmethod
    def one_of(cls, key: str, values: Iterable[str]) -> "Requirement":
        return cls(key, frozenset(values))

    @classmethod
    def anything(cls, key: str) -> "Requirement":
        return cls(key, is_open=True, allows_absent=True)

    @classmethod
    def parse(cls, expression: Expression) -> "Requirement":
        key, operator, values = expression.key, expression.operator, expression.values
        min_values = expression.min_values or 0
        if operator in ("In", "NotIn"):
            negated = operator == "NotIn"
            return cls(key, frozenset(values), negated, negated, min_values=min_values)
        if operator in ("Exists", "DoesNotExist"):
            return cls(key, is_open=operator == "Exists", allows_absent=operator != "Exists", min_values=min_values)
        if operator not in _BOUNDS:
            raise RequirementError(f"{operator!r} is not an operator; use In, NotIn, Exists, DoesNotExist, Gt or Lt")
        if len(values) != 1 or not _INTEGER.fullmatch(values[0]):
            raise RequirementError(f"{key} {operator} needs exactly one whole number")
        lowest, highest = (None if step is None else int(values[0]) + step for step in _BOUNDS[operator])
        return cls(key, is_open=True, lowest=lowest, highest=highest, min_values=min_values)

    def allows(self, value: str | None) -> bool:
        if value is None:
            return self.allows_absent
        if not self.is_open:
            return value in self.values
        if value in self.values:
            return False
        if self.lowest is None and self.highest is None:
            return True
        if not _INTEGER.fullmatch(value):
            return False
        return (self.lowest is None or int(value) >= self.lowest) and (
            self.highest is None or int(value) <= self.highest
        )

    def example(self) -> str | None:
        """One allowed value, always the same one, or None if the label cannot be present."""
        if not self.is_open:
            return min(self.values, default=None)
        # A label value cannot start with a minus sign.
        start = max(self.lowest or 0, 0)
        return next((str(n) for n in range(start, start + len(self.values) + 1) if self.allows(str(n))), None)

    @property
    def is_impossible(self) -> bool:
        return not self.allows_absent and self.example() is None

    def __and__(self, other: "Requirement") -> "Requirement":
        absent = self.allows_absent and other.allows_absent
        min_values = max(self.min_values, other.min_values)
        if self.is_open and other.is_open:
            lowest = max((n for n in (self.lowest, other.lowest) if n is not None), default=None)
            highest = min((n for n in (self.highest, other.highest) if n is not None), default=None)
            return Requirement(self.key, self.values | other.values, True, absent, lowest, highest, min_values)
        finite, rest = (other, self) if self.is_open else (self, other)
        return Requirement(
            self.key, frozenset(filter(rest.allows, finite.values)), False, absent, None, None, min_values
        )

    def to_expressions(self) -> list[Expression]:
        """Expressions that intersect to this requirement, in the operators that every Karpenter CRD accepts."""
        values = tuple(sorted(self.values))
        parts: list[tuple[str, tuple[str, ...]]] = []
        if not self.is_open:
            parts.append(("DoesNotExist", ()) if self.allows_absent else ("In", values))
        else:
            if values or self.allows_absent:
                parts.append(("NotIn", values))
            if self.lowest is not None and self.lowest > 0:
                parts.append(("Gt", (str(self.lowest - 1),)))
            elif self.lowest is not None:
                parts.append(("Gte", (str(self.lowest),)))
            if self.highest is not None:
                parts.append(("Lt", (str(self.highest + 1),)))
            if not self.allows_absent and self.lowest is None and self.highest is None:
                parts.append(("Exists", ()))
        return [Expression(self.key, operator, given, self.min_values or None) for operator, given in parts]

    def __str__(self) -> str:
        return " and ".join(map(str, self.to_expressions()))


class Requirements:
    """Requirements that must all hold, one for each key. Immutable and hashable; also serves as a label selector."""

    __slots__ = ("_by_key", "_hash")

    def __init__(self, requirements: Iterable[Requirement] = ()) -> None:
        by_key: dict[str, Requirement] = {}
        for requirement in requirements:
            known = by_key.get(requirement.key)
            by_key[requirement.key] = requirement if known is None else known & requirement
        self._by_key = dict(sorted(by_key.items()))
        self._hash = hash(tuple(self._by_key.values()))

    @classmethod
    def parse(cls, expressions: Iterable[Expression]) -> "Requirements":
        return cls(map(Requirement.parse, expressions))

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Requirements":
        return cls(Requirement.one_of(key, [value]) for key, value in labels.items())

    def get(self, key: str) -> Requirement:
        return self._by_key.get(key) or Requirement.anything(key)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.first_unmet(labels) is None

    def first_unmet(self, labels: Mapping[str, str]) -> Requirement | None:
        for key, requirement in self._by_key.items():
            if not requirement.allows(labels.get(key)):
                return requirement
        return None

    @property
    def is_impossible(self) -> bool:
        return any(requirement.is_impossible for requirement in self)

    def to_expressions(self) -> list[Expression]:
        return [expression for requirement in self for expression in requirement.to_expressions()]

    def __and__(self, other: "Requirements") -> "Requirements":
        return Requirements((*self, *other))

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def __iter__(self) -> Iterator[Requirement]:
        return iter(self._by_key.values())

    def __len__(self) -> int:
        return len(self._by_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Requirements) and self._by_key == other._by_key

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return " and ".join(map(str, self))

    def __repr__(self) -> str:
        return f"Requirements({self})"


ANYTHING = Requirements()
