"""How much of each Commitment is used, as `plan`, `status` and the Commitment's own status tell it."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from rabbet.api import names
from rabbet.api.commitment import ANY_FAMILY, Commitment
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import timestamp
from rabbet.scheduling.prepaid import Prepaid, covers
from rabbet.scheduling.snapshot import NodePoolState


class CommitmentUse(Struct, frozen=True, rename="camel"):
    """Users' scripts rely on its JSON fields."""

    name: str
    covers: str = ""
    amount_per_hour: float = 0.0
    used_per_hour: float = 0.0
    share: float = 0.0
    end_date: datetime | None = None
    reason: str | None = None
    """Why nothing can use it: `ValidationFailed`, `Ended` or `NoNodePool`."""
    problem: str | None = None


def commitment_uses(
    commitments: Iterable[Stored[Commitment]], prepaid: Prepaid, pool_states: Iterable[NodePoolState]
) -> list[CommitmentUse]:
    used = {each.name: amount * each.rate for each, amount in zip(prepaid.commitments, prepaid.used(), strict=True)}
    uses = []
    for stored in sorted(commitments, key=lambda each: each.meta.name):
        if (own := stored.value) is None:
            uses.append(CommitmentUse(stored.meta.name, reason="ValidationFailed", problem="; ".join(stored.problems)))
            continue
        amount, reason, problem = used.get(own.name, 0.0), None, None
        if own.ends_at and own.name not in used:
            reason, problem = "Ended", f"it ended at {timestamp(own.ends_at)}"
        elif not amount and not any(_can_launch(state, own) for state in pool_states):
            reason, problem = "NoNodePool", f"no NodePool can launch {_scope(own)} on demand"
        share = round(amount / own.amount, 4) if own.amount else 0.0
        what = _scope(own) if own.labels else ANY_FAMILY
        uses.append(CommitmentUse(own.name, what, own.amount, round(amount, 6), share, own.ends_at, reason, problem))
    return uses


def _scope(commitment: Commitment) -> str:
    labels = commitment.labels
    what = labels.get(names.INSTANCE_TYPE) or next(iter(labels.values()), "nodes")
    return f"{what} in {labels[names.ZONE]}" if names.ZONE in labels else what


def _can_launch(state: NodePoolState, commitment: Commitment) -> bool:
    required = [each for each in state.pool.requirements if each.key in state.traits.well_known_labels]
    return any(
        covers(commitment.labels, labels) and all(each.allows(labels.get(each.key)) for each in required)
        for kind in state.types
        for labels in ({**state.pool.node_labels, **kind.labels, **each.labels} for each in kind.offerings)
    )
