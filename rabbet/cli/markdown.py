"""Collects a Screen's lines and tables as GitHub-flavoured Markdown. Users' text is never taken as markup."""

import re
from collections.abc import Iterable, Sequence

from rabbet.cli.display import Cell, Screen
from rabbet.cli.output import printable

_LONGEST = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_LONGEST_TEXT = 1000
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]|^[-+#=]|(?<=\d)[.)](?= )")
# A comment links these even when they are escaped, and a mention notifies someone.
_LINKED = re.compile(r"(?<!\w)@|#(?=\d)|:(?=//)|\bwww(?=\.)")


def escaped(cell: Cell) -> str:
    text = printable(str(cell).strip())
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    return _LINKED.sub(r"\g<0>&#8203;", _MARKUP.sub(r"\\\g<0>", text))


class MarkdownScreen(Screen):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[str] = []

    def heading(self, text: str) -> None:
        self._blocks.append(f"### {escaped(text)}\n")

    def line(self, text: Cell = "", style: str = "") -> None:
        """An indented line is an item of a list."""
        if shown := escaped(text):
            mark = "**" if "bold" in style else "_" if "dim" in style else ""
            self._blocks.append(f"- {shown}" if str(text).startswith(" ") else f"\n{mark}{shown}{mark}\n")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        titles = [each.removeprefix(">").capitalize().replace("Nodepool", "NodePool") for each in headings]
        rule = ["---:" if each.startswith(">") else "---" for each in headings]
        grid = (titles, rule, *(map(escaped, row) for row in rows))
        self._blocks += ["", *(f"| {' | '.join(row)} |" for row in grid), ""]

    def text(self) -> str:
        whole = re.sub(r"\n{3,}", "\n\n", "\n".join(self._blocks)).strip()
        if len(whole) <= _LONGEST:
            return whole
        return whole[:_LONGEST].rpartition("\n")[0] + "\n\nThe rest is cut off; `-o json` has all of it."
