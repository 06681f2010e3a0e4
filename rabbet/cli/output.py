"""What every command shares: the -o option, JSON on stdout, notes on stderr and the exit statuses."""

import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, NoReturn

import msgspec
import typer

ANSWER_IS_NO = 1
COULD_NOT_RUN = 2


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputOption = Annotated[Format, typer.Option("--output", "-o", help="With json, stdout holds only JSON.")]


def print_json(result: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(result), indent=2).decode())


def note(message: str) -> None:
    """Prints to stderr. Control codes are removed, since messages quote users' text."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", message), file=sys.stderr)


def print_notes(notes: Iterable[str]) -> None:
    for message in notes:
        note(f"note: {message}")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def silence_logs() -> None:
    """Discards the logs of code shared with the programs, which would go to stdout."""
    import structlog

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def give_up(message: str) -> NoReturn:
    note(f"error: {message}")
    raise typer.Exit(COULD_NOT_RUN)
