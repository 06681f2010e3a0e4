"""What every command shares: the -o option, JSON on stdout, notes on stderr and the exit statuses."""

import sys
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
    print(message, file=sys.stderr)


def silence_logs() -> None:
    """For a command that uses parts of the programs, whose logs would otherwise go to stdout."""
    import structlog

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def give_up(message: str) -> NoReturn:
    note(f"error: {message}")
    raise typer.Exit(COULD_NOT_RUN)
