"""Replaces the nodes that have expired or drifted, whatever that costs."""

from collections import Counter
from datetime import datetime
from functools import partial

from rabbet.api.karpenter.nodeclaim import DRIFTED
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import ONE_AT_A_TIME, Blocker
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.selection import Selection
from rabbet.disruption.simulation.existing_nodes import NEW_NODE
from rabbet.disruption.simulation.reschedule import Rescheduler

_MOST_PREMIUM = 2
"""The fewest nodes may cost this many times as much as the cheapest."""


def replace_nodes(selection: Selection, candidates: list[Candidate]) -> None:
    inputs = selection.inputs
    under_way = Counter(
        host.claim.pool_name
        for host in inputs.snapshot.hosts
        if host.claim and host.is_leaving and host.claim.true_since(DRIFTED) and not host.claim.meta.is_deleting
    )
    canary_limits = {name: _canary_limit(inputs, name) for name in {candidate.pool.name for candidate in candidates}}
    is_queue_closed = False
    for candidate in sorted(candidates, key=lambda each: _priority(each, inputs.now)):
        pool = candidate.pool.name
        if candidate.name in selection.progress.reasons or not selection.may_take([candidate]):
            continue
        at_once, blocker = canary_limits[pool]
        if blocker and candidate.claim.true_since(DRIFTED) and under_way[pool] >= at_once:
            selection.progress.reasons[candidate.name] = blocker
            continue
        if is_queue_closed and not inputs.policy.steers(candidate.pods):
            selection.progress.reasons[candidate.name] = ONE_AT_A_TIME
            continue
        if selection.must_stop():
            return
        found = selection.unless_queued(_replacement(selection.rescheduler, candidate))
        is_queue_closed |= found is ONE_AT_A_TIME
        if isinstance(found, Blocker):
            selection.progress.reasons[candidate.name] = found
        else:
            selection.take(found)
            under_way[pool] += bool(candidate.claim.true_since(DRIFTED))


def _priority(candidate: Candidate, now: datetime) -> tuple[bool, bool, datetime, str]:
    """A sort key: empty nodes first, then the expired, then those that have waited longest."""
    is_drifted, claim = candidate.method is Method.DRIFTED, candidate.claim
    since = claim.true_since(DRIFTED) if is_drifted else claim.meta.created_at
    return bool(candidate.pods), is_drifted, since or now, candidate.name


def _canary_limit(inputs: DisruptionInputs, pool: str) -> tuple[int, Blocker | None]:
    """The canary rule: how many drifted nodes may go at once, and why, until a new node has a Ready pod."""
    members = [each for each in inputs.candidates.values() if each.pool.name == pool]
    changed_at = max(filter(None, (each.claim.true_since(DRIFTED) for each in members)), default=None)
    if changed_at is None:
        return 0, None
    old = [each for each in members if each.claim.true_since(DRIFTED)]
    new = [
        e for e in members if not e.claim.true_since(DRIFTED) and (e.claim.meta.created_at or changed_at) >= changed_at
    ]
    tried = [(each, pod) for each in new for pod in each.pods if pod.node_name == each.name]
    if any(pod.is_ready and each.node.is_ready for each, pod in tried):
        return 0, None
    # A workload that is not Ready on the old nodes either says nothing about the new.
    broken = {pod.workload for each in old for pod in each.pods if not pod.is_ready}
    if failing := [each for each, pod in tried if pod.workload not in broken]:
        return 0, Blocker(
            BlockerCode.CANARY, f"no pod is Ready yet on {failing[0].name}, the first node of the new kind"
        )
    return 1, Blocker(BlockerCode.CANARY, f"NodePool {pool} replaces one node first, to see that the new kind works")


def _replacement(rescheduler: Rescheduler, candidate: Candidate) -> Command | Blocker:
    """The command that replaces a node.

    It has to go, so a plan that the scheduler might spoil gives way to a safer one.
    """

    def works(command: Command) -> bool:
        return command.is_steered or rescheduler.simulate_scheduler(command) is None

    reschedule = partial(rescheduler.reschedule_keeping_spread, candidate.method, [candidate.host], may_launch=True)
    all_new = {pod.meta.key: NEW_NODE for pod in candidate.pods}
    found = reschedule({})
    if isinstance(found, Command) and found.existing and not works(found):
        found = reschedule(all_new)
    if isinstance(found, Blocker) or works(found):
        return found
    fewest = reschedule(all_new, launches_fewest=True)
    if isinstance(fewest, Command) and _cost(fewest) <= _MOST_PREMIUM * _cost(found) and works(fewest):
        return fewest
    # If the scheduler does spoil it, the command is rolled back with fewer pods left for the next.
    return found


def _cost(command: Command) -> float:
    return sum(node.offering.price for node in command.nodes)
