"""`rabbet validate`: the webhook's verdict on files, with no cluster."""

from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import Struct

from rabbet.cli.options import FilesOption, MorePathsArgument
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, note, print_json, printable

if TYPE_CHECKING:
    from rabbet.files.documents import Document
    from rabbet.schema.findings import Finding


class Located(Struct, frozen=True):
    """A finding as `-o json` has it."""

    file: str
    line: int
    kind: str
    name: str
    field: str
    message: str

    @classmethod
    def of(cls, document: "Document", finding: "Finding") -> "Located":
        line = document.line(finding.path)
        return cls(document.file, line, document.kind, document.name, finding.field, finding.explanation)

    def text(self, level: str) -> str:
        parts = (f"{self.file}:{self.line}", level, f"{self.kind} {self.name}".strip(), self.field, self.message)
        return printable(": ".join(filter(None, parts)))


def read_as_written(paths: list[str]) -> tuple["Document", ...]:
    """Reads the documents without expanding variables, as kubectl does."""
    from rabbet.files.documents import read_documents
    from rabbet.files.errors import InputError

    try:
        reading = read_documents(paths)
    except InputError as error:
        give_up(str(error))
    for message in reading.notes:
        note(f"note: {message}")
    return reading.documents


def validate(
    files: FilesOption,
    more: MorePathsArgument = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 on warnings too.")] = False,
    output: OutputOption = Format.TEXT,
) -> None:
    """Check NodePools and EC2NodeClasses as the webhook would. Needs no cluster."""
    from rabbet.admission.files import review_documents
    from rabbet.cloud.aws.cloud import AwsCloud
    from rabbet.reports.wording import counted

    documents = read_as_written([*files, *(more or ())])
    if not documents:
        give_up("the input holds no Kubernetes object")
    reviewed = list(review_documents(AwsCloud(), documents))
    errors = [Located.of(each.document, found) for each in reviewed for found in each.verdict.problems]
    warnings = [Located.of(each.document, found) for each in reviewed for found in each.verdict.warnings]
    skipped = len(documents) - len(reviewed)
    if output is Format.JSON:
        counts = {"checked": len(reviewed), "skipped": skipped}
        print_json({"valid": not errors, **counts, "errors": errors, "warnings": warnings})
    else:
        lines = [*((each, "error") for each in errors), *((each, "warning") for each in warnings)]
        for located, level in sorted(lines, key=lambda line: (line[0].file, line[0].line)):
            print(located.text(level))
        summary = f"{counted(len(reviewed), 'object')} checked: {counted(len(errors), 'error')}"
        others = f" ({skipped} of other kinds skipped)" if skipped else ""
        print(f"{summary}, {counted(len(warnings), 'warning')}{others}")
    if errors or (strict and warnings):
        raise typer.Exit(ANSWER_IS_NO)
