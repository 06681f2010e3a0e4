"""The one error that reading a user's files can end in."""

from collections.abc import Sequence

FieldPath = Sequence[str | int]


class InputError(Exception):
    """The message names the file and, where there is one, the line, the field and the fix."""


def dotted(path: FieldPath) -> str:
    """As in `spec.containers[0].resources`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
