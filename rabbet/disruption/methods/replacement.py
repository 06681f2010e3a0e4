"""Replaces the nodes that have expired or drifted, whatever that costs."""

from collections import Counter
from datetime import datetime
from functools import partial
from itertools import product

from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import DRIFTED
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker, has_deadline
from rabbet.disruption.command import Command, Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.methods.static_pools import successor_blocker
from rabbet.disruption.selection import Selection
from rabbet.disruption.simulation.domains import is_in, retired_domains
from rabbet.disruption.simulation.existing_nodes import NEW_NODE
from rabbet.planner.buffers import real

_MOST_PREMIUM = 2
"""The fewest nodes may cost this many times as much as the cheapest."""
_MOST_WAITING = 2
"""For one PodDisruptionBudget. Their replacements boot meanwhile, and more would only wait and be paid for."""


def replace_nodes(selection: Selection, candidates: list[Candidate]) -> None:
    """Starts as many as the budgets allow. Nodes that would wait for a PodDisruptionBudget come last."""
    inputs, reasons = selection.inputs, selection.progress.reasons
    drifting = Counter(
        host.claim.pool_name
        for host in inputs.snapshot.hosts
        if host.claim and host.is_leaving and host.claim.true_since(DRIFTED) and not host.claim.meta.is_deleting
    )
    canary_limits = {name: _canary_limit(inputs, name) for name in {candidate.pool.name for candidate in candidates}}
    ordered = sorted(candidates, key=lambda each: _priority(each, inputs.now))
    for most_waiting, candidate in product((0, _MOST_WAITING), ordered):
        pool = candidate.pool.name
        if candidate.name in reasons or not selection.may_take([candidate]):
            continue
        at_once, blocker = canary_limits[pool]
        if blocker and candidate.claim.true_since(DRIFTED) and drifting[pool] >= at_once:
            reasons[candidate.name] = blocker
            continue
        waiting, budget = selection.under_way.queue_for(candidate)
        if waiting > most_waiting and not has_deadline(candidate.method, candidate.claim):
            if most_waiting:
                message = f"other nodes are already waiting for PodDisruptionBudget {budget}"
                reasons[candidate.name] = Blocker(BlockerCode.ONE_AT_A_TIME, message)
            continue
        if selection.must_stop():
            return
        members = [candidate]
        found = _replacement(selection, members)
        if isinstance(found, Blocker) and (others := _sharing_retired_domain(candidate, ordered, inputs)):
            members += others
            found = _replacement(selection, members) if selection.may_take(members) else _not_together(members)
        if isinstance(found, Blocker) and any(each.name in inputs.buffer_pods for each in members):
            # Spare capacity must not keep a node that has to go.
            bare = [replace(each, host=replace(each.host, pods=real(each.host.pods))) for each in members]
            found = _replacement(selection, bare) if selection.may_take(members) else found
        if isinstance(found, Blocker):
            reasons[candidate.name] = found
        else:
            selection.take(found)
            for each in members:
                selection.under_way.add(each)
                drifting[each.pool.name] += bool(each.claim.true_since(DRIFTED))


def _sharing_retired_domain(candidate: Candidate, due: list[Candidate], inputs: DisruptionInputs) -> list[Candidate]:
    """The nodes that have to go with this one, since any that stayed would keep its pods in their topology domain."""
    retired = retired_domains([candidate.host], inputs)
    return [each for each in due if each is not candidate and is_in(each.host, retired)] if retired else []


def _not_together(members: list[Candidate]) -> Blocker:
    return Blocker(
        BlockerCode.CONSTRAINT,
        f"its pods spread over a topology domain that its NodePool has given up, so all {len(members)} nodes there "
        "have to go at once, which the disruption budgets do not allow now",
    )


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
    tried = [(each, pod) for each in new for pod in real(each.pods) if pod.node_name == each.name]
    if any(pod.is_ready and each.node.is_ready for each, pod in tried):
        return 0, None
    is_spare = inputs.pools[pool].is_static or any(each.name in inputs.buffer_pods for each in members)
    if is_spare and not any(real(e.pods) for e in old) and any(e.node.is_ready for e in new):
        return 0, None
    # A workload that is not Ready on the old nodes either says nothing about the new.
    broken = {pod.workload for each in old for pod in each.pods if not pod.is_ready}
    if failing := [each for each, pod in tried if pod.workload not in broken]:
        return 0, Blocker(
            BlockerCode.CANARY, f"no pod is Ready yet on {failing[0].name}, the first node of the new kind"
        )
    return 1, Blocker(BlockerCode.CANARY, f"NodePool {pool} replaces one node first, to see that the new kind works")


def _replacement(selection: Selection, members: list[Candidate]) -> Command | Blocker:
    """The command that replaces the nodes.

    They have to go, so a plan that the scheduler might spoil gives way to a safer one.
    """
    rescheduler, needed = selection.rescheduler, selection.under_way.needed_nodes
    static = Counter(each.pool.name for each in members if each.pool.is_static)
    for name, count in static.items():
        chosen = sum(node.pool.name == name for command in selection.commands for node in command.nodes)
        if blocker := successor_blocker(
            selection.inputs.pools[name], selection.inputs.hosts_by_pool[name], count + chosen
        ):
            return blocker

    def works(command: Command) -> bool:
        return command.is_steered or rescheduler.simulate_scheduler(command) is None

    hosts = [each.host for each in members]
    reschedule = partial(rescheduler.reschedule_keeping_spread, members[0].method, hosts, may_launch=True)
    all_new = {pod.meta.key: NEW_NODE for each in members for pod in each.pods}
    # A successor is launched in any case, so it takes the pods if it can hold them all.
    if static and isinstance(found := reschedule(all_new), Command) and len(found.nodes) == static.total():
        return found
    found = reschedule({})
    if isinstance(found, Command) and found.existing:
        is_contested = not found.is_steered and not needed.isdisjoint(found.existing)
        found = reschedule(all_new) if is_contested or not works(found) else found
    if isinstance(found, Blocker) or works(found):
        return found
    fewest = reschedule(all_new, launches_fewest=True)
    if isinstance(fewest, Command) and _cost(fewest) <= _MOST_PREMIUM * _cost(found) and works(fewest):
        return fewest
    # If the scheduler does spoil it, provisioning launches for the pods that find no node.
    return found


def _cost(command: Command) -> float:
    return sum(node.full_price - node.prepaid for node in command.nodes)
