"""The file options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

FilesOption = Annotated[
    list[str], typer.Option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin. Repeats.")
]
MorePathsArgument = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="PATH")]
"""The further paths that a shell expands `-f *.yaml` to."""
PricesOption = Annotated[
    Path | None, typer.Option(metavar="CSV", help="Columns: region, instance_type, on_demand_usd_per_hour.")
]
