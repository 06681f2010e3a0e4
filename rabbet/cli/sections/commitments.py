"""The table of Commitments that `rabbet plan` and `rabbet status` show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rabbet.cli.display import Screen

if TYPE_CHECKING:
    from rabbet.state.commitments import CommitmentUse


def show_commitments(screen: Screen, uses: Sequence[CommitmentUse]) -> None:
    if not uses:
        return
    screen.line()
    screen.table(
        ["COMMITMENT", "COVERS", "USED", ">$/HOUR", ">UNUSED $/H", "ENDS"],
        (
            [
                each.name,
                each.covers,
                screen.bar(each.share),
                f"{each.amount_per_hour:,.4f}",
                f"{max(0, each.amount_per_hour - each.used_per_hour):,.4f}",
                f"{each.end_date:%Y-%m-%d}" if each.end_date else "never",
            ]
            for each in uses
        ),
    )
    for each in uses:
        if each.problem:
            screen.line(f"Commitment {each.name} is not used: {each.problem}.", "yellow")
