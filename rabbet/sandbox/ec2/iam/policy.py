"""Evaluates an IAM identity policy: what the shipped one uses of the language, and loudly nothing else."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from string import Template
from typing import Any

from rabbet.sandbox.bundled import DEPLOY

POLICY_FILE = DEPLOY / "aws" / "controller-policy.json"
_STATEMENT_KEYS = {"Sid", "Effect", "Action", "Resource", "Condition"}
_OPERATOR = re.compile(r"(ForAllValues:|ForAnyValue:)?String(Equals|Like)(IfExists)?")


@dataclass(frozen=True)
class Access:
    """One action on one resource. A call needs several."""

    action: str
    resource: str
    context: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)


def _listed(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


@cache
def _wildcard(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)


@dataclass(frozen=True)
class _Condition:
    key: str
    values: list[str]
    for_all: bool
    has_wildcards: bool
    if_exists: bool

    def holds(self, context: Mapping[str, list[str]]) -> bool:
        if self.key not in context:
            return self.if_exists or self.for_all
        matches = (
            any(_wildcard(value).fullmatch(given) if self.has_wildcards else value == given for value in self.values)
            for given in context[self.key]
        )
        return all(matches) if self.for_all else any(matches)


class _Statement:
    def __init__(self, source: Mapping[str, Any]) -> None:
        if unknown := source.keys() - _STATEMENT_KEYS:
            raise ValueError(f"the sandbox cannot evaluate {', '.join(sorted(unknown))} in a policy")
        self.allows = source["Effect"] == "Allow"
        self._actions = [_wildcard(action.lower()) for action in _listed(source["Action"])]
        self._resources = [_wildcard(resource) for resource in _listed(source["Resource"])]
        self._conditions: list[_Condition] = []
        for operator, tests in source.get("Condition", {}).items():
            if not (parts := _OPERATOR.fullmatch(operator)):
                raise ValueError(f"the sandbox cannot evaluate the condition operator {operator}")
            modes = parts[1] == "ForAllValues:", parts[2] == "Like", bool(parts[3])
            self._conditions += [_Condition(key.lower(), _listed(values), *modes) for key, values in tests.items()]

    def applies(self, access: Access, context: Mapping[str, list[str]]) -> bool:
        return (
            any(action.fullmatch(access.action.lower()) for action in self._actions)
            and any(resource.fullmatch(access.resource) for resource in self._resources)
            and all(condition.holds(context) for condition in self._conditions)
        )


class Policy:
    """An IAM identity policy."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._statements = [_Statement(statement) for statement in document["Statement"]]

    @classmethod
    def shipped(cls, variables: Mapping[str, str]) -> "Policy":
        return cls(json.loads(Template(POLICY_FILE.read_text()).substitute(variables)))

    def allows(self, access: Access) -> bool:
        context = {key.lower(): _listed(value) for key, value in access.context.items()}
        verdicts = [statement.allows for statement in self._statements if statement.applies(access, context)]
        return bool(verdicts) and all(verdicts)
