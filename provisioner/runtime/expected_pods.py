"""Watches workloads grow, and adds the pods that they are about to get to what is planned.

Its informers are not among those that the provisioner waits for: without the right to read them, it expects nothing.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import Enum, auto

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.quota import QuotaCharge, decode_quota, decode_quota_charge
from rabbet.api.core.replicated import (
    JOB,
    REPLICA_SET,
    STATEFUL_SET,
    Replicated,
    decode_job,
    decode_replica_set,
    decode_stateful_set,
)
from rabbet.api.meta import Object
from rabbet.kube.client import ApiError, Client
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import POD, Kind
from rabbet.planner.ahead.expectations import (
    Expectation,
    PodsOf,
    expectations,
    is_unknown,
    virtual_pods,
    within_quotas,
)
from rabbet.planner.ahead.growth import Growth, advance, after_change
from rabbet.state.informers import Informers
from rabbet.state.objects import Objects

WORKLOAD_KINDS = {
    REPLICA_SET: Kind("apps/v1", REPLICA_SET, "replicasets", decode_replica_set),
    STATEFUL_SET: Kind("apps/v1", STATEFUL_SET, "statefulsets", decode_stateful_set),
    JOB: Kind("batch/v1", JOB, "jobs", decode_job),
}
_QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", decode_quota)
_CHARGED_POD = Kind(POD.api_version, POD.name, POD.plural, decode_quota_charge)


class Outlook(Enum):
    """What is known of the pods that no plan has included yet."""

    NOTHING_NEW = auto()
    PARTLY_KNOWN = auto()
    KNOWN = auto()


class ExpectedPods:
    """The workloads that are growing. It keeps no durable state: a new leader finds them short of pods again."""

    def __init__(
        self, client: Client, informers: Informers, scheduler_names: Iterable[str], now: Callable[[], datetime]
    ) -> None:
        self._client, self._informers, self._now = client, informers, now
        self._scheduler_names = frozenset(scheduler_names)
        self.workloads = {name: Informer(client, kind) for name, kind in WORKLOAD_KINDS.items()}
        self.quotas = Informer(client, _QUOTA)
        self.on_rise: Callable[[], object] = lambda: None
        self._pods = informers.pods.index(_controller_uid)
        self._revisions = self.workloads[REPLICA_SET].index(_controller_uid)
        self._growths: dict[str, Growth] = {}
        self._lock = threading.Lock()
        for informer in self.workloads.values():
            informer.listen(self._workload_changed)

    def start(self) -> None:
        for informer in self.workloads.values():
            informer.start()
        self.quotas.start()

    @property
    def is_following(self) -> bool:
        """Whether any workload may yet get pods that can be expected."""
        with self._lock:
            return any(not growth.has_stalled for growth in self._growths.values())

    @property
    def is_expecting(self) -> bool:
        return bool(self._expectations(self._advance(), self._pods.get))

    def outlook(self) -> Outlook:
        """Cheap enough to ask for every pod that becomes pending."""
        growths, now = self._advance(), self._now()
        if not self._expectations([each for each in growths if not each.is_planned], self._pods.get):
            return Outlook.NOTHING_NEW
        is_partial = any(is_unknown(each, self._pods.get(each.workload.meta.uid), now) for each in growths)
        return Outlook.PARTLY_KNOWN if is_partial else Outlook.KNOWN

    def objects(self) -> Objects:
        """The cluster's objects, with the expected pods as virtual ones."""
        return self._with_virtual_pods(is_for_plan=False)[0]

    def take_for_plan(self) -> tuple[Objects, list[Expectation]]:
        """As `objects`, and the expectations that the plan will be the first to include."""
        return self._with_virtual_pods(is_for_plan=True)

    def _with_virtual_pods(self, *, is_for_plan: bool) -> tuple[Objects, list[Expectation]]:
        objects = self._informers.objects()
        if not self.is_following:
            return objects, []
        # From the listing that will be planned, or a pod that is created meanwhile would count twice or not at all.
        listed: dict[str, list[Pod]] = defaultdict(list)
        for pod in objects.pods:
            listed[_controller_uid(pod)].append(pod)
        asked = self._expectations(self._advance(), listed.__getitem__)
        if is_for_plan:
            with self._lock:
                for each in asked:
                    if growth := self._growths.get(uid := each.growth.workload.meta.uid):
                        self._growths[uid] = replace(growth, is_planned=True)
        expected = within_quotas(asked, self.quotas.all(), self._charge_of)
        pods, storage = virtual_pods(expected, listed.__getitem__, objects.storage)
        return replace(objects, virtual_pods=pods, storage=storage), [e for e in expected if not e.growth.is_planned]

    def _advance(self) -> list[Growth]:
        with self._lock:
            uids = list(self._growths)
        # Not under the lock, which listeners take while they hold an informer's.
        pods = {uid: self._pods.get(uid) for uid in uids}
        with self._lock:
            counted = [(self._growths.pop(uid), pods[uid]) for uid in uids if uid in self._growths]
            growths = advance(counted, self._now())
            self._growths |= {each.workload.meta.uid: each for each in growths}
        return growths

    def _expectations(self, growths: list[Growth], pods_of: PodsOf) -> list[Expectation]:
        current = (each for each in growths if self.quotas.is_fresh and self.workloads[each.workload.kind].is_fresh)
        return expectations(current, pods_of, self._other_revisions, self._scheduler_names, self._now())

    def _other_revisions(self, workload: Replicated) -> list[Replicated]:
        return [each for each in self._revisions.get(_controller_uid(workload)) if each.meta.uid != workload.meta.uid]

    def _charge_of(self, pod: Pod) -> QuotaCharge | None:
        """Read afresh, because cached pods have no limits."""
        try:
            return self._client.get(_CHARGED_POD, pod.meta.key)
        except ApiError:
            return None

    def _workload_changed(self, old: Replicated | None, new: Replicated | None) -> None:
        with self._lock:
            known = self._growths.pop(old.meta.uid, None) if old else None
            growth = new and after_change(known, old, new, self._now())
            if growth:
                self._growths[growth.workload.meta.uid] = growth
        if growth and (known is None or growth.workload.wanted > known.workload.wanted):
            self.on_rise()


def _controller_uid(item: Object) -> str:
    controller = item.meta.controller
    return controller.uid if controller else ""
