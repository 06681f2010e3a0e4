"""Expands `${NAME}` in manifests, as envsubst or Flux would.

Its braces would end a `{...}` or `[...]`, so they are masked while the YAML is parsed. Values go into finished
scalars, where they cannot change the document's structure.
"""

import json
import re
from collections.abc import Mapping

from rabbet.schema.variables import NAME_AND_DEFAULT, VARIABLE

# From the last private use plane, which no font or keyboard produces.
_OPEN, _CLOSE = "\U0010fff0", "\U0010fff1"
_MASKED = re.compile(rf"\${_OPEN}{NAME_AND_DEFAULT}{_CLOSE}")


def mask(text: str) -> str:
    return VARIABLE.sub(lambda match: f"${_OPEN}{match[0][2:-1]}{_CLOSE}", text)


class Variables:
    """Fills in variables. With no environment, each stays as it was written."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self.filled: set[str] = set()

    def fill(self, masked: str) -> str:
        return _MASKED.sub(self._value, masked) if _OPEN in masked else masked

    def fill_json(self, text: str) -> str:
        return VARIABLE.sub(lambda match: json.dumps(self._value(match))[1:-1], text)

    def _value(self, match: re.Match[str]) -> str:
        name, default = match.groups()
        if self._environment is not None:
            if self._environment.get(name):
                self.filled.add(name)
                return self._environment[name]
            if default is not None:
                return default
        return f"${{{match[0][2:-1]}}}"
