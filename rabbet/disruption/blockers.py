"""Disruption blockers: why a node may not go.

Each is a value, so the annotation, the Event and `rabbet why node` agree.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import TOLERATING, Keep, can_return, keeping_kind, lone_pinned_pods
from rabbet.api.core.workloads import DisruptionBudget
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import ConsolidationPolicy, NodePool
from rabbet.api.meta import Meta
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.budgets import Allowance, active_until, closed_by
from rabbet.disruption.command import Method
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.pod_budgets import PodBudgets, allows, is_budgeted, is_uncounted, objection_to_ending
from rabbet.disruption.returned_pods import noted_returns
from rabbet.disruption.surge import surging
from rabbet.scheduling.evictability import is_movable, is_never_evicted, protection
from rabbet.scheduling.snapshot import StateNode
from rabbet.scheduling.trend import Trend

_MOST_RECORDED = 8
_TIME_TO_FILL = timedelta(minutes=3)
"""For a node that was launched with headroom."""


class Blocker(Struct, frozen=True, rename="camel"):
    """One reason why a node is not disrupted. Its fields are the JSON output of `rabbet why node`."""

    code: BlockerCode
    message: str
    clears_at: datetime | None = None
    """None when time alone does not clear it."""


class PdbNeverAllows(Blocker, frozen=True):
    """A PodDisruptionBudget that allows no eviction, however many replicas there are."""


class PdbNeedsMoreReplicas(Blocker, frozen=True):
    """A PodDisruptionBudget that needs every replica that there is."""


ONE_AT_A_TIME = Blocker(
    BlockerCode.ONE_AT_A_TIME, "another disruption is under way, and the scheduler chooses where pods land"
)


class RecordedBlocker(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A blocker as it is stored."""

    code: str
    """Not a BlockerCode, because a later release can add codes."""
    message: str
    clears_at: datetime | None = None


class RecordedBlockers(Struct, frozen=True):
    """The value of `rabbet.sh/stays` on a NodeClaim."""

    blockers: tuple[RecordedBlocker, ...]
    more: int = 0
    """How many were left out."""
    v: Literal[1] = 1


BLOCKERS = JsonAnnotation(names.STAYS, RecordedBlockers)


def blockers_annotation(blockers: list[Blocker]) -> dict[str, str]:
    kept = tuple(RecordedBlocker(each.code, each.message, each.clears_at) for each in blockers[:_MOST_RECORDED])
    return BLOCKERS.patch(RecordedBlockers(kept, len(blockers) - len(kept)))


def recorded_blockers(claim: NodeClaim) -> RecordedBlockers | None:
    """What the provisioner last found, the search for cheaper nodes included."""
    return BLOCKERS.read(claim.meta)


def blockers_of(host: StateNode, inputs: DisruptionInputs) -> list[Blocker]:
    """Every blocker of a node, except the budgets that apply to its method. None for one that is leaving."""
    return [*replacement_blockers(host, inputs), *own_blockers(host, inputs)]


def replacement_blockers(host: StateNode, inputs: DisruptionInputs) -> list[Blocker]:
    """The closed budget that keeps a node from being replaced for drift or expiry. It may still be consolidated."""
    candidate, now = inputs.candidates.get(host.name), inputs.now
    if candidate is None or candidate.replacement is None or candidate.method.is_replacement:
        return []
    index = closed_by(candidate.pool, candidate.replacement.budget_reason, now)
    return [] if index is None else [budget_blocker(candidate.pool, Allowance(0, 0, index), candidate.replacement, now)]


def own_blockers(host: StateNode, inputs: DisruptionInputs) -> list[Blocker]:
    """The blockers that keep a node from being a candidate, whatever its NodePool's budgets allow."""
    if host.is_leaving:
        return []
    claim = host.claim
    if claim is None or not claim.pool_name:
        return [Blocker(BlockerCode.UNMANAGED, "it belongs to no NodePool of Rabbet's")]
    if claim.pool_name not in inputs.pools:
        why = inputs.snapshot.broken_pools.get(claim.pool_name, "it does not exist")
        return [Blocker(BlockerCode.POOL_UNUSABLE, f"NodePool {claim.pool_name} cannot be used: {why}")]
    if (zone := host.labels.get(names.ZONE)) in inputs.shifted_zones:
        return [Blocker(BlockerCode.ZONAL_SHIFT, f"a zonal shift has moved the cluster's traffic away from {zone}")]
    candidate = inputs.candidates.get(host.name)
    if candidate is None:
        overdue = "it did not initialise in time, and is kept while pods run on it"
        return [Blocker(BlockerCode.STARTING, overdue if claim.is_overdue else "it is still starting")]
    found = [
        *guards(
            candidate.method,
            candidate.pool,
            candidate.claim,
            candidate.node.meta,
            host.pods,
            pdbs=inputs.pdbs,
            now=inputs.now,
        ),
        *_waits(candidate, inputs),
    ]
    if not candidate.method.is_replacement:
        for pod in lone_pinned_pods(host.pods):
            found.append(
                Blocker(
                    BlockerCode.POD_UNMOVABLE, f"pod {pod.meta.key} is pinned to this node, and serves no other pod"
                )
            )
        found += _consolidation_rules(candidate, inputs)
    if candidate.method is Method.UNDERUTILIZED:
        found += _churn_limits(candidate, inputs)
    return list(dict.fromkeys(found))


def guards(
    method: Method,
    pool: NodePool,
    claim: NodeClaim,
    node: Meta,
    pods: Sequence[Pod],
    *,
    pdbs: PodBudgets,
    now: datetime,
) -> Iterator[Blocker]:
    """The blockers that users and pods ask for. They are checked again, on fresh pods, before anything is evicted."""
    yield from node_guards(method, pool, claim, node, now)
    returned = noted_returns(claim)
    yield from _unmovable(method, pods, returned)
    if has_deadline(method, claim):
        return
    for pod in pods:
        if protected := protection(pod, now):
            yield Blocker(BlockerCode.POD_PROTECTED, f"pod {pod.meta.key} has {protected[0]}", protected[1])
        if pdbs and (blocker := _pod_budget_blocker(pod, pool, pdbs, pod.meta.uid in returned)):
            yield blocker
    # A budget that allows nothing has been named above.
    if blocker := ending_blocker(staying_pods(claim, pods, pdbs), (), pdbs):
        yield blocker


def node_guards(method: Method, pool: NodePool, claim: NodeClaim, node: Meta, now: datetime) -> Iterator[Blocker]:
    """The guards that do not depend on the node's pods."""
    if paused := pause_of(pool, now):
        yield paused
    for meta in (node, claim.meta):
        if meta.annotations.get(names.DO_NOT_DISRUPT) == "true":
            yield Blocker(BlockerCode.NODE_PROTECTED, f"the node has {names.DO_NOT_DISRUPT}")
        if meta.annotations.get(names.DO_NOT_CONSOLIDATE) == "true" and not method.is_replacement:
            yield Blocker(BlockerCode.NODE_PROTECTED, f"the node has {names.DO_NOT_CONSOLIDATE}")


def staying_pods(claim: NodeClaim | None, pods: Sequence[Pod], pdbs: PodBudgets) -> list[Pod]:
    """The pods with a budget that no eviction gets off the node, so that they all end with the instance."""
    if not pdbs:
        return []
    returned = noted_returns(claim)
    staying = (
        pod for pod in pods if pod.meta.uid in returned or pod.is_mirror or (can_return(pod) and not is_movable(pod))
    )
    return [pod for pod in staying if pdbs.covering(pod)]


def ending_blocker(staying: Sequence[Pod], already_ending: Sequence[Pod], pdbs: PodBudgets) -> Blocker | None:
    budgets = {budget.meta.key: budget for pod in staying for budget in pdbs.covering(pod)}
    unspent = (budget for budget in budgets.values() if budget.disruptions_allowed)
    objection = objection_to_ending(staying, unspent, already_ending)
    return Blocker(BlockerCode.PDB, f"{objection}, which no eviction can move off the node") if objection else None


def _unmovable(method: Method, pods: Sequence[Pod], returned: frozenset[str]) -> Iterator[Blocker]:
    for pod in pods:
        kind = keeping_kind(pod)
        if kind and (kind.keep is Keep.YES or not method.is_replacement):
            yield Blocker(BlockerCode.POD_UNMOVABLE, f"pod {pod.meta.key} {kind.why}")
        # One that merely tolerates the taint will run elsewhere once the node has gone.
        elif pod.meta.uid in returned and pod.is_active and (pod.has_node_name or not TOLERATING.matches(pod)):
            yield Blocker(BlockerCode.POD_RETURNED, f"pod {pod.meta.key} came back to this node after an eviction")


def has_deadline(method: Method, claim: NodeClaim) -> bool:
    """Whether a terminationGracePeriod applies, so that pods can delay the node's replacement but not prevent it."""
    return method.is_replacement and claim.termination_grace_period is not None


def pause_of(pool: NodePool, now: datetime) -> Blocker | None:
    text = pool.meta.annotations.get(names.PAUSED_UNTIL)
    if text is None:
        return None
    try:
        until = datetime.fromisoformat(text.strip().upper())
        until = until.astimezone(UTC) if until.tzinfo else until.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        # Whoever wrote it wanted a pause, so a typo must not end it.
        what = f"{names.PAUSED_UNTIL} is {text[:40]!r}, not a time such as 2030-01-31T08:00:00Z"
        return Blocker(BlockerCode.PAUSED, f"NodePool {pool.name} is paused: {what}")
    return (
        Blocker(BlockerCode.PAUSED, f"NodePool {pool.name} is paused by {names.PAUSED_UNTIL}", until)
        if until > now
        else None
    )


def budget_blocker(pool: NodePool, allowance: Allowance, method: Method, now: datetime) -> Blocker:
    """The blocker for a node that nothing else holds back, when its NodePool's budget is used up."""
    index, reason = allowance.budget_index, method.budget_reason
    if index is None:
        return Blocker(BlockerCode.BUDGET, f"all the nodes of NodePool {pool.name} are leaving or not Ready")
    which = f"spec.disruption.budgets[{index}] of NodePool {pool.name}"
    if allowance.cap == 0:
        return Blocker(
            BlockerCode.BUDGET, f"{which} allows no node to go as {reason}", active_until(pool.budgets[index], now)
        )
    return Blocker(BlockerCode.BUDGET, f"{which} is used up for {reason} by nodes that are leaving or not Ready")


def pdb_blocker(budget: DisruptionBudget, pod: Pod, clears_at: datetime | None = None) -> Blocker:
    """For a pod whose eviction the PodDisruptionBudget refuses."""
    kind = PdbNeverAllows if budget.never_allows else PdbNeedsMoreReplicas if budget.needs_every_pod else Blocker
    return kind(BlockerCode.PDB, budget.objection(pod), clears_at)


def _pod_budget_blocker(pod: Pod, pool: NodePool, pdbs: PodBudgets, has_returned: bool) -> Blocker | None:
    budgets = pdbs.covering(pod) if is_budgeted(pod) else []
    if not budgets:
        return None
    if has_returned or is_never_evicted(pod):
        # The Eviction API is not asked. Termination counts an uncounted budget's pods itself, and ends nodes one by
        # one.
        refusing = [each for each in budgets if not is_uncounted(each) and not allows(each, pod)]
        return pdb_blocker(refusing[0], pod) if refusing else None
    if len(budgets) > 1:
        both = " and ".join(sorted(budget.meta.name for budget in budgets))
        return Blocker(
            BlockerCode.PDB, f"pod {pod.meta.key} cannot be evicted: PodDisruptionBudgets {both} all cover it"
        )
    budget = budgets[0]
    surges = pdbs.surges(pod, pool) and is_movable(pod)
    if allows(budget, pod, surges or surging(pod) is not None):
        return None
    return pdb_blocker(budget, pod)


def _waits(candidate: Candidate, inputs: DisruptionInputs) -> Iterator[Blocker]:
    is_awaited = any(pod.node_name != candidate.name for pod in candidate.pods)
    if is_awaited or candidate.node.is_held or candidate.claim.name in inputs.receiving:
        yield Blocker(BlockerCode.RESERVED, "pods are on their way to it")
    backoff, is_empty = inputs.history.claims.get(candidate.claim.name), candidate.method is Method.EMPTY
    if backoff and backoff.until > inputs.now and (not is_empty or backoff.holds_if_empty):
        yield Blocker(BlockerCode.ROLLED_BACK, f"the last try failed: {backoff.why}", backoff.until)


def _consolidation_rules(candidate: Candidate, inputs: DisruptionInputs) -> Iterator[Blocker]:
    pool = candidate.pool
    if pool.is_static:
        yield Blocker(BlockerCode.POLICY, f"NodePool {pool.name} is static, and its nodes are never consolidated")
    elif pool.consolidate_after is None:
        yield Blocker(BlockerCode.POLICY, f"NodePool {pool.name} has consolidateAfter: Never")
    elif candidate.is_kept_by_policy:
        yield Blocker(
            BlockerCode.POLICY, f"it is not empty, and NodePool {pool.name} has consolidationPolicy: WhenEmpty"
        )
    elif candidate.quiet_at and candidate.quiet_at > inputs.now:
        wait = format_duration(pool.consolidate_after)
        yield Blocker(
            BlockerCode.CONSOLIDATE_AFTER, f"its pods changed within consolidateAfter ({wait})", candidate.quiet_at
        )


def _churn_limits(candidate: Candidate, inputs: DisruptionInputs) -> Iterator[Blocker]:
    if candidate.pool.consolidation_policy is ConsolidationPolicy.WHEN_EMPTY or candidate.quiet_at is None:
        return
    if candidate.price is None:
        yield Blocker(BlockerCode.PRICE_UNKNOWN, "its price is not known, so no saving can be worked out")
    is_rising = inputs.history.trends.get(candidate.pool.name, Trend()).rise > 0
    if is_rising and (born := candidate.claim.meta.created_at) and born + _TIME_TO_FILL > inputs.now:
        yield Blocker(BlockerCode.YOUNG, "it is new, and its NodePool's load is rising", born + _TIME_TO_FILL)
    policy, rollouts, moved = inputs.policy, inputs.rollouts, inputs.history.moved
    if not rollouts and not moved:
        return
    for workload in sorted({pod.workload for pod in candidate.pods}):
        if workload in rollouts and (end := rollouts[workload] + policy.rollout_patience) > inputs.now:
            yield Blocker(BlockerCode.ROLLOUT, f"{workload} is in the middle of a rollout", end)
        if workload in moved and (end := moved[workload] + policy.workload_cooldown) > inputs.now:
            yield Blocker(BlockerCode.MOVED_RECENTLY, f"{workload} was disrupted recently", end)
