"""How many more pods each growing workload will get, and virtual pods to plan in their place."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import may_bind, may_launch_for
from rabbet.api.core.quota import QuotaCharge, ResourceQuota
from rabbet.api.core.replicated import STATEFUL_SET, Replicated
from rabbet.api.core.volumes import Storage, VolumeClaim
from rabbet.api.meta import Meta
from rabbet.planner.ahead.growth import Growth

MOST_EXPECTED = 2000
"""In the whole cluster at one time. It is 100 seconds' worth at the stock rate, and limits the cost of a typo."""
_LONG_AGO = datetime.min.replace(tzinfo=UTC)

PodsOf = Callable[[str], Sequence[Pod]]
"""The pods of a controller, by its uid."""


class Expectation(Struct, frozen=True):
    """Pods that a workload is about to get."""

    growth: Growth
    model: Pod
    """Its newest pod, which has whatever admission adds: sidecars, default requests, tolerations and priority."""
    count: int


def expectations(
    growths: Iterable[Growth],
    pods_of: PodsOf,
    revisions_of: Callable[[Replicated], Iterable[Replicated]],
    scheduler_names: Collection[str],
    now: datetime,
) -> list[Expectation]:
    """Oldest first, before quotas. `revisions_of` gives the other ReplicaSets of a ReplicaSet's Deployment."""
    found = []
    for growth in sorted(growths, key=lambda each: (each.since, each.workload.meta.key)):
        workload = growth.workload
        if not growth.is_trusted or growth.has_stalled or workload.is_failing or not growth.is_settled(now):
            continue
        active = [pod for pod in pods_of(workload.meta.uid) if pod.is_active]
        # In a rollout, new pods take the capacity that old ones are about to give up.
        leaving = sum(_leaving(each, pods_of(each.meta.uid)) for each in revisions_of(workload))
        count = workload.wanted - len(active) - leaving
        if count > 0 and (model := _model(active, scheduler_names)):
            found.append(Expectation(growth, model, count))
    return found


def is_unknown(growth: Growth, pods: Sequence[Pod], now: datetime) -> bool:
    """Whether its pods cannot be expected yet, but soon may be."""
    return not growth.has_stalled and not growth.workload.is_failing and not (pods and growth.is_settled(now))


def _leaving(revision: Replicated, pods: Sequence[Pod]) -> int:
    active = sum(pod.is_active for pod in pods)
    return sum(not pod.is_finished for pod in pods) - min(active, revision.wanted)


def _model(active: Sequence[Pod], scheduler_names: Collection[str]) -> Pod | None:
    # Whoever gates these pods, such as a queue, decides how many will run.
    if not active or any(pod.is_gated and not pod.has_only_our_gate for pod in active):
        return None
    newest = max(active, key=lambda pod: (pod.meta.created_at or _LONG_AGO, pod.meta.name))
    newest = replace(newest, is_gated=False)
    return newest if not newest.gang and may_launch_for(newest) and may_bind(newest, scheduler_names) else None


def within_quotas(
    expected: Iterable[Expectation],
    quotas: Iterable[ResourceQuota],
    charge_of: Callable[[Pod], QuotaCharge | None],
) -> list[Expectation]:
    """Cut down to the pods that admission will let in, and to MOST_EXPECTED."""
    by_namespace: dict[str, list[ResourceQuota]] = {}
    for quota in quotas:
        by_namespace.setdefault(quota.meta.namespace, []).append(quota)
    allowed, left = [], MOST_EXPECTED
    for each in expected:
        count, namespace = min(each.count, left), each.model.meta.namespace
        if count and (its := by_namespace.get(namespace)):
            charge = charge_of(each.model)
            if charge is None or (_own_claims(each.model) and any(quota.limits_volume_claims for quota in its)):
                continue
            count = min([count, *(quota.admits(charge, count) for quota in its if quota.covers(charge))])
            by_namespace[namespace] = [quota.after(charge, count) if quota.covers(charge) else quota for quota in its]
        if count:
            allowed.append(replace(each, count=count))
            left -= count
    return allowed


def virtual_pods(expected: Iterable[Expectation], pods_of: PodsOf, storage: Storage) -> tuple[list[Pod], Storage]:
    """The pods to plan for, and the storage with the volume claims that will be created for them."""
    pods: list[Pod] = []
    claims: dict[str, VolumeClaim] = {}
    for each in expected:
        workload, model = each.growth.workload, each.model
        present, own, namespace = pods_of(workload.meta.uid), _own_claims(model), model.meta.namespace
        # These exist, but are not pending until the scheduler has tried them. They must not drop out in between.
        untried = (pod for pod in present if pod.is_unbound and not pod.is_unschedulable and not pod.nominated_node)
        pods += (replace(pod, is_virtual=True) for pod in untried)
        for name in islice(_names(workload, present), each.count):
            renamed = {claim: claim.replace(model.meta.name, name) for claim in own}
            for theirs, ours in renamed.items():
                if like := storage.claims.get(f"{namespace}/{theirs}"):
                    fresh = replace(like, meta=Meta(ours, namespace), volume_name="", phase="Pending")
                    claims[fresh.meta.key] = fresh
            meta = replace(model.meta, name=name, uid=f"{workload.meta.uid}/{name}", created_at=None)
            used = tuple(renamed.get(claim, claim) for claim in model.volume_claims)
            pods.append(Pod(meta, model.constraints, volume_claims=used, is_virtual=True))
    # A StatefulSet's pod finds the claims of its last life, and with them its zone.
    return pods, replace(storage, claims={**claims, **storage.claims}) if claims else storage


def _names(workload: Replicated, present: Sequence[Pod]) -> Iterator[str]:
    """A StatefulSet's pods get their real names, by which capacity is reserved. No real pod has a `#` in its name."""
    separator = "-" if workload.kind == STATEFUL_SET else "#"
    taken = {pod.meta.name for pod in present}
    ordinals = range(workload.first_ordinal, workload.first_ordinal + workload.wanted)
    return (name for ordinal in ordinals if (name := f"{workload.meta.name}{separator}{ordinal}") not in taken)


def _own_claims(pod: Pod) -> list[str]:
    """Those from a StatefulSet's claim templates, and those of ephemeral volumes."""
    name = pod.meta.name
    return [claim for claim in pod.volume_claims if claim.endswith(f"-{name}") or claim.startswith(f"{name}-")]
