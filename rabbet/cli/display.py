"""Prints lines, tables and bars. Users' text is never taken as markup or as terminal codes."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

Cell = str | Text

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_BAR_CELLS = 10
_NARROWEST_WRAP = 30


class Screen:
    def __init__(self) -> None:
        self.console = Console(highlight=False)

    def line(self, text: Cell = "", style: str = "") -> None:
        self.console.print(_safe(text), style=style or None, soft_wrap=True)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """Prints a table as kubectl does. A heading that starts with > aligns its column to the right."""
        titles = [Text(heading.removeprefix(">"), style="bold") for heading in headings]
        grid = [titles, *([_safe(cell) for cell in row] for row in rows)]
        widths = [max(row[column].cell_len for row in grid) for column in range(len(headings))]
        indent = sum(widths[:-1]) + 2 * len(widths[:-1])
        columns_left = self.console.width - indent
        for row in grid:
            cells = [
                Text.assemble(gap, cell) if heading.startswith(">") else Text.assemble(cell, gap)
                for heading, cell, width in zip(headings, row, widths, strict=True)
                for gap in [" " * (width - cell.cell_len)]
            ]
            cells[-1].rstrip()
            if self.console.is_terminal and _NARROWEST_WRAP <= columns_left < cells[-1].cell_len:
                cells[-1] = Text("\n" + " " * indent).join(cells[-1].wrap(self.console, columns_left))
            joined = Text("  ").join(cells)
            joined.rstrip()
            self.console.print(joined, soft_wrap=True)

    def bar(self, share: float) -> Text:
        full, rest = "#." if self.console.options.ascii_only else "█░"
        cells = max(0, min(_BAR_CELLS, round(share * _BAR_CELLS)))
        return Text.assemble((full * cells, "green"), (rest * (_BAR_CELLS - cells), "dim"), f"{share:5.0%}")


def _safe(cell: Cell) -> Text:
    text = Text(cell) if isinstance(cell, str) else cell.copy()
    text.plain = _CONTROL.sub(" ", text.plain)
    return text
