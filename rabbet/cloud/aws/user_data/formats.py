"""Recognises what a piece of user data was meant to be, so that a warning can name the fix.

Warnings end up in logs and Events, and user data often holds secrets. They quote the names of keys and nothing else.
"""

import base64
import re
from collections.abc import Iterable
from enum import StrEnum

import yaml

from rabbet.schema.findings import closest, shown

BLANK = "\ufeff \t\r\n"


class Format(StrEnum):
    """A format of user data. Each value is how a warning refers to it."""

    BASE64 = "base64"
    MIME = "MIME"
    SCRIPT = "a shell script"
    NODE_CONFIG = "a NodeConfig"
    CLOUD_CONFIG = "cloud-config"
    BOTTLEROCKET = "Bottlerocket's TOML"
    WINDOWS = "a Windows script"
    EC2_LAUNCH = "EC2Launch's YAML"


_SIGNS = {
    Format.MIME: r"^[ \t]*(?i:MIME-Version:|Content-Type: *(multipart|text/x-|text/cloud-|application/node))",
    Format.WINDOWS: r"(?i:\A<(powershell|script)>)",
    Format.SCRIPT: r"^[ \t]*#!",
    Format.NODE_CONFIG: r"""apiVersion["']?: *["']?node\.eks|kind["']?: *["']?(?i:NodeConfig)""",
    Format.CLOUD_CONFIG: r"^# ?cloud-config|^(runcmd|bootcmd|write_files|packages|users|ssh_authorized_keys|mounts):",
    Format.BOTTLEROCKET: r"^[ \t]*\[settings[.\]]|^settings\.[\w.-]+ *=",
    Format.EC2_LAUNCH: r"^[ \t]*- task: ",
}


def format_of(text: str) -> Format | None:
    """The format whose signature comes first, since a script may well write a file of another format."""
    start = text.lstrip(BLANK)
    if from_base64(start):
        return Format.BASE64
    found = {match.start(): kind for kind, sign in _SIGNS.items() if (match := re.search(sign, start, re.MULTILINE))}
    return found[min(found)] if found else None


def from_base64(text: str) -> bytes | None:
    """The decoded bytes, but only if they are text or gzip. Many a plain word is valid base64 too."""
    try:
        data = base64.b64decode("".join(text.strip().splitlines()), validate=True)
        return data if data.startswith(b"\x1f\x8b") or (len(data) > 8 and data.decode()) else None
    except ValueError:
        return None


def read_yaml(text: str) -> list[object] | None:
    """The YAML documents, with every scalar as text. None if it is not YAML."""
    try:
        # This loader leaves `<<` alone, so a few lines of aliases cannot expand to gigabytes.
        return [document for document in yaml.load_all(text, yaml.BaseLoader) if document]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None


def key_name(*path: str) -> str:
    return shown(".".join(path))


def key_fix(key: str, known: Iterable[str]) -> str:
    guess = closest(key, known)
    return f"did you mean `{guess}`?" if guess else "remove it"


def misspelt(keys: Iterable[str], known: frozenset[str]) -> dict[str, str]:
    """The keys that are nearly known ones. Others pass, because each release of the reader adds some."""
    return {key: guess for key in keys if key not in known and (guess := closest(key, sorted(known), 0.9))}
