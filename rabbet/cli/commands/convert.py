"""`rabbet convert`: v1beta1 manifests as v1."""

import re
import sys
from collections.abc import Sequence

import typer

from rabbet.cli.commands.validate import Located, read_as_written
from rabbet.cli.options import FilesOption, MorePathsArgument
from rabbet.cli.output import ANSWER_IS_NO, Format, OutputOption, give_up, note, print_json

_NUMBER_LIKE = re.compile(r"[-+.0-9][-+._:0-9a-fA-FoOxX]*")


def convert(files: FilesOption, more: MorePathsArgument = None, output: OutputOption = Format.TEXT) -> None:
    """Print v1beta1 NodePools and EC2NodeClasses as v1. Where the meaning changes, a note on stderr says so."""
    from rabbet.admission import conversion
    from rabbet.cloud.aws.cloud import AwsCloud

    documents = read_as_written([*files, *(more or ())])
    if not documents:
        give_up("the input holds no Kubernetes object")
    outcome = conversion.convert(AwsCloud(), documents)
    errors = [Located.of(each.document, each.finding) for each in outcome.problems]
    notes = [] if errors else [Located.of(each.document, each.finding) for each in outcome.notes]
    if output is Format.JSON:
        # A List, so that kubectl takes it as it is.
        print_json({"apiVersion": "v1", "kind": "List", "items": outcome.manifests})
    elif not errors:
        sys.stdout.buffer.write(to_yaml(outcome.manifests).encode())
    for located in errors or notes:
        note(located.text("error" if errors else "note"))
    if errors:
        raise typer.Exit(ANSWER_IS_NO)


def to_yaml(manifests: Sequence[object]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, indentless=False)

    Dumper.add_representer(
        str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style=_style(text))
    )
    return yaml.dump_all(manifests, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _style(text: str) -> str | None:
    if any(each in text for each in "\x85\u2028\u2029"):
        return '"'
    if "\n" in text:
        return "|"
    # kubectl takes `y`, `1e3` and `0o7` for other things than text, and a variable may expand to any of them.
    return '"' if text.lower() in ("y", "n") or "${" in text or _NUMBER_LIKE.fullmatch(text) else None
