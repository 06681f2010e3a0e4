"""What to resume or clean up after a disruption was cut short or rolled back."""

from collections.abc import Iterable, Sequence

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import find_condition
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.command import CommandRecord, command_of


def is_half_started(command: CommandRecord, sources: Iterable[NodeClaim]) -> bool:
    """Whether a disruption that launches replacements was cut short before the last write of its start."""
    return bool(command.to_buy) and not all(claim.true_since(DISRUPTION_REASON) for claim in sources)


def replacements_to_resume_with(
    command: CommandRecord, source_nodes: Sequence[Node | None], claims: Iterable[NodeClaim]
) -> tuple[str, ...]:
    """The names of its replacements, if it had launched them all and tainted all its nodes. Otherwise none."""
    launched = command.replacements or tuple(
        claim.name for claim in claims if _is_reserved_by(command, claim) and claim.name not in command.destinations
    )
    tainted = [node for node in source_nodes if node and has_disruption_taint(node.taints)]
    return launched if (len(launched), len(tainted)) == (command.to_buy, len(command.sources)) else ()


def was_launched_by(command: CommandRecord, claim: NodeClaim) -> bool:
    # A crash may have come between creating a NodeClaim and recording its name.
    return claim.name in command.replacements or (_is_reserved_by(command, claim) and not claim.is_initialized)


def has_leftovers(claim: NodeClaim, node: Node | None) -> bool:
    """Whether it has a taint, a condition or a record that belongs to no disruption that we can read."""
    is_tainted = node is not None and has_disruption_taint(node.taints)
    has_condition = find_condition(claim.conditions, DISRUPTION_REASON) is not None
    has_traces = is_tainted or has_condition or names.MOVE in claim.meta.annotations
    return has_traces and not claim.meta.is_deleting and command_of(claim) is None


def _is_reserved_by(command: CommandRecord, claim: NodeClaim) -> bool:
    return claim.reservation is not None and claim.reservation.plan == command.id
