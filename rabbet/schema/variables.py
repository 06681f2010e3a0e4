"""The spelling of an environment variable in a manifest, as envsubst expands it."""

import re

from rabbet.schema.findings import Finding, Path
from rabbet.schema.parse import EXPAND_FIRST

NAME_AND_DEFAULT = r"([A-Za-z_][A-Za-z0-9_]*)(?::?[-=]([\w./@-]*))?"
VARIABLE = re.compile(rf"\$\{{{NAME_AND_DEFAULT}\}}")


def variable_problems(path: Path, value: str) -> list[Finding]:
    """For converting a value that v1 spells differently, which cannot be done while it is a variable."""
    if "${" not in value:
        return []
    return [Finding(path, "is a variable, and v1 spells its values differently", EXPAND_FIRST)]
