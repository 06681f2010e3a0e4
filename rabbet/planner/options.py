"""The settings that change how the planner decides."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from rabbet.binpack.deadline import IsOverdue, never


class PreferencePolicy(StrEnum):
    RESPECT = "Respect"
    IGNORE = "Ignore"


class MinValuesPolicy(StrEnum):
    STRICT = "Strict"
    BEST_EFFORT = "BestEffort"


class Options(Struct, frozen=True):
    """The planner's options."""

    node_fee: float = 0.003
    """Dollars an hour added to each node while comparing plans, on top of its extras. Never in a reported cost."""
    preference_policy: PreferencePolicy = PreferencePolicy.RESPECT
    min_values_policy: MinValuesPolicy = MinValuesPolicy.STRICT
    improve: bool = True
    """False stops at the first plan."""
    finds_bound: bool = True
    """False leaves the plan's lower bound at 0, which saves a quarter of the time on a few pods."""

    def is_overdue(self) -> bool:
        """Asked between steps. Once it is true, the planner stops searching and returns its best plan so far."""
        return False

    def until(self, deadline: IsOverdue) -> "Options":
        own: dict[str, Any] = asdict(self) | {"deadline": deadline}
        return _TimedOptions(**own)


class _TimedOptions(Options, frozen=True):
    """`Options` are published as JSON, so only those of one plan have a deadline."""

    deadline: IsOverdue = never

    def is_overdue(self) -> bool:
        return self.deadline()
