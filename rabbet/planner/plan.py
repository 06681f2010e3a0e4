"""The planner: from a snapshot to the nodes to buy, with a reason for every pod that gets none.

A round assigns pods to existing room and to topology domains, packs the rest onto new nodes, and has the checker
replay the result in the binder's order. Whatever the checker refuses is taken off again. Nearly every plan takes
one round; more follow only while they place pods that limits or the checker turned away.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import unplannable_kind
from rabbet.planner.assign.assign import Assignment, Terms
from rabbet.planner.assign.items import Cargo, Draft
from rabbet.planner.assign.pod_groups import Cohort, form_cohorts, in_order, topology_terms
from rabbet.planner.explain import Grounds, refusals
from rabbet.planner.new_nodes.nodeclaims import bound_for, new_nodes
from rabbet.planner.new_nodes.pack import Purchase, charge_of
from rabbet.planner.offerings.limits import Headroom
from rabbet.planner.offerings.table import Market
from rabbet.planner.result import Plan, Refusal, Unplaced
from rabbet.planner.verify import Layout, replay
from rabbet.scheduling.filters import Checker
from rabbet.scheduling.snapshot import MinValuesPolicy, Options, Snapshot

_MAX_ROUNDS = 12
_DEFAULTS = Options()


def plan(snapshot: Snapshot, options: Options = _DEFAULTS) -> Plan:
    """The same pods, hosts and pools give the same plan, in whatever order they come."""
    pods, unplannable = _plannable(in_order(snapshot.pending))
    if not pods:
        return Plan(unplaced=unplannable)
    checker = Checker(snapshot)
    cohorts, unmountable = form_cohorts(pods, snapshot, checker)
    market = _market(snapshot, cohorts)
    attempt = _attempt(snapshot, market, cohorts, checker, Terms(options))
    if any(supply.pool.limits for supply in snapshot.supplies) and (fussy := _fussy(cohorts, attempt.waiting)):
        # Keeping pods apart takes nodes, and under a limit that can leave some of them with none.
        other = _attempt(snapshot, market, cohorts, Checker(snapshot), Terms(options, unfussy=fussy))
        attempt = min(attempt, other, key=lambda each: _shortfall(each.waiting))
    layout = attempt.layout
    existing: dict[str, list[Pod]] = {}
    for pod, host in layout.seated:
        existing.setdefault(host, []).append(pod)
    nodes = new_nodes(market, layout.drafts)
    return Plan(
        tuple(nodes),
        {host: tuple(existing[host]) for host in sorted(existing)},
        (*_unplaced(snapshot, market, attempt, options), *unmountable, *unplannable),
        bound_for(market, layout.drafts, attempt.duals, options.improve) if options.finds_bound else 0.0,
    )


def _plannable(pods: list[Pod]) -> tuple[list[Pod], tuple[Unplaced, ...]]:
    """The pods to plan for, and those of a kind that gets no node."""
    plannable = []
    refused: dict[tuple[str, Refusal], list[Pod]] = {}
    for pod in pods:
        if kind := unplannable_kind(pod):
            refusal = Refusal(kind.code, f"no node is bought for a pod that {kind.why}")
            refused.setdefault((pod.workload, refusal), []).append(pod)
        else:
            plannable.append(pod)
    return plannable, tuple(Unplaced(tuple(alike), (refusal,)) for (_, refusal), alike in refused.items())


class _Attempt(NamedTuple):
    layout: Layout
    waiting: list[Pod]
    refused: dict[int, Refusal]
    """What the checker said of pods, by their ids."""
    duals: dict[Cargo, float]


def _market(snapshot: Snapshot, cohorts: list[Cohort]) -> Market:
    resources = {name for cohort in cohorts for name in cohort.amounts}
    selectors = {selector for cohort in cohorts for selector in cohort.node_selectors()}
    selectors |= {term.labels for each in snapshot.daemon_sets for term in each.pod.needs.node_terms}
    needs = {cohort.needs for cohort in cohorts} | {
        p.needs for host in snapshot.hosts for p in host.pods if p.needs.anti_affinity
    }
    keys = {key for each in needs for key, _ in topology_terms(each)} - {names.HOSTNAME}
    return Market(snapshot, resources, selectors, keys)


def _attempt(snapshot: Snapshot, market: Market, cohorts: list[Cohort], checker: Checker, terms: Terms) -> _Attempt:
    everyone = [pod for cohort in cohorts for pod in cohort.pods]
    best = _Attempt(Layout(), everyone, {}, {})
    for _ in range(_MAX_ROUNDS):
        layout, headroom = best.layout, _headroom(market, best.layout.drafts)
        assignment = _assign(snapshot, market, layout, cohorts, checker, headroom, terms)
        purchase = Purchase(market, headroom, terms.options)
        overflow = purchase.buy(assignment.lots)
        grown = layout.with_more(assignment.seated, assignment.riders, purchase.drafts)
        grown, refused = replay(snapshot, market, grown)
        blocked = [each for each in assignment.applicants if each.waiting]
        waiting = [pod for each in blocked for pod in each.waiting] + overflow + [pod for pod, _ in refused]
        best.refused.update((id(pod), refusal) for pod, refusal in refused)
        is_better = _shortfall(waiting) < _shortfall(best.waiting)
        if is_better:
            best = _Attempt(grown, waiting, best.refused, purchase.duals | best.duals)
        if not best.waiting or not (overflow or refused or any(each.holds for each in blocked)):
            break
        if not is_better and not terms.counts_empty_domains:
            break
        terms = terms._replace(counts_empty_domains=terms.counts_empty_domains and is_better)
        checker = Checker(best.layout.applied(snapshot, market))
        cohorts, _ = form_cohorts(in_order(best.waiting), snapshot, checker)
    return best


def _assign(
    snapshot: Snapshot,
    market: Market,
    layout: Layout,
    cohorts: list[Cohort],
    checker: Checker,
    headroom: Headroom,
    terms: Terms,
) -> Assignment:
    usable = market.is_available & headroom.affordable()
    return Assignment(cohorts, layout.applied(snapshot, market), checker, market, usable, layout.named_drafts(), terms)


def _headroom(market: Market, drafts: tuple[Draft, ...]) -> Headroom:
    headroom = Headroom(market)
    for draft in drafts if headroom.resources else ():
        headroom.left[market.pool_of[draft.offer]] -= charge_of(market, headroom, draft)
    return headroom


def _shortfall(waiting: list[Pod]) -> list[tuple[int, int]]:
    """Sorts lower for fewer pods left waiting, those of the highest priority counting first."""
    return sorted(Counter(pod.needs.priority for pod in waiting).items(), reverse=True)


def _fussy(cohorts: list[Cohort], waiting: list[Pod]) -> frozenset[int]:
    """The ids of the pods with preferences about other pods, if any pod is left waiting."""
    return frozenset(
        id(pod)
        for cohort in (cohorts if waiting else ())
        if cohort.needs.preferred_anti_affinity or not all(spread.is_required for spread in cohort.needs.spreads)
        for pod in cohort.pods
    )


def _unplaced(snapshot: Snapshot, market: Market, attempt: _Attempt, options: Options) -> list[Unplaced]:
    if not attempt.waiting:
        return []
    final = attempt.layout.applied(snapshot, market)
    checker, headroom = Checker(final), _headroom(market, attempt.layout.drafts)
    cohorts, unplaced = form_cohorts(in_order(attempt.waiting), snapshot, checker)
    usable = market.is_available & headroom.affordable()
    closed = replace(final, hosts=())
    assignment = Assignment(cohorts, closed, checker, market, usable, {}, Terms(options, counts_empty_domains=False))
    is_strict = options.min_values_policy is MinValuesPolicy.STRICT
    grounds = Grounds(market, assignment.eligibility, headroom, snapshot.broken_pools, is_strict)
    for applicant in assignment.applicants:
        cohort = applicant.cohort
        refused = next((attempt.refused[id(pod)] for pod in cohort.pods if id(pod) in attempt.refused), None)
        found = refusals(grounds, assignment.stance(applicant), refused)
        workloads: dict[str, list[Pod]] = {}
        for pod in cohort.pods:
            workloads.setdefault(pod.workload, []).append(pod)
        unplaced += [Unplaced(tuple(pods), found) for pods in workloads.values()]
    return unplaced
