"""What an unquoted YAML scalar means to kubectl.

PyYAML would differ: to it `n` and `1e3` are text, `1:30` is 90 and `2026-01-01` is a date.
"""

import math
import re
from functools import lru_cache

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
        # On its way to the API server the value becomes JSON, where 2.0 is written as 2.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def key_text(value: Scalar) -> str:
    """JSON has only text for keys."""
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
