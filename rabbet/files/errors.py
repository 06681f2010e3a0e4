"""The one error that reading a user's files raises."""

from collections.abc import Sequence

FieldPath = Sequence[str | int]


class InputError(Exception):
    """Bad input. The message names the file and, where known, the line, the field and the fix."""


def dotted(path: FieldPath) -> str:
    """A field's path, as in `spec.containers[0].resources`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
