"""Counts the unschedulable pods: those that no node is launched for, and the others by the zone that they need."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import may_launch_for
from rabbet.api.selectors import NodeTerm
from rabbet.scheduling.volumes import mounts_of
from rabbet.state.informers import Informers

_ZONE_KEYS = (names.ZONE, *(key for key, current in names.LEGACY_LABELS.items() if current == names.ZONE))


def pending_metrics(informers: Informers) -> Iterator[Metric]:
    pending = [pod for pod in informers.pods.all() if pod.needs_new_room]
    storage, zones, ignored = informers.storage(), Counter[str](), 0
    for pod in pending:
        mounts = mounts_of(pod, storage)
        if not may_launch_for(pod) or any(mount.problem for mount in mounts):
            ignored += 1
        else:
            zones[_effective_zone(pod, [mount.node_terms for mount in mounts])] += 1
    yield GaugeMetricFamily("karpenter_scheduler_ignored_pods_count", "Pods that no new node could help.", ignored)
    by_zone = GaugeMetricFamily(
        "karpenter_scheduler_pending_pods_by_effective_zone_count",
        "Unschedulable pods by the zone that their affinity and volumes allow: one, `flexible` or `none`.",
        labels=["controller", "zone"],
    )
    for zone, count in zones.items():
        by_zone.add_metric(["provisioner", zone], count)
    yield by_zone


def _effective_zone(pod: Pod, of_volumes: list[tuple[NodeTerm, ...]]) -> str:
    listed = [zones for terms in (pod.constraints.node_terms, *of_volumes) if (zones := _zones(terms)) is not None]
    allowed = frozenset.intersection(*listed) if listed else None
    return "flexible" if allowed is None or len(allowed) > 1 else min(allowed, default="none")


def _zones(terms: tuple[NodeTerm, ...]) -> frozenset[str] | None:
    """None unless every term lists its zones."""
    zones = frozenset[str]()
    for term in terms:
        lists = [each.values for each in map(term.labels.get, _ZONE_KEYS) if not each.is_open]
        if not lists:
            return None
        zones |= frozenset.intersection(*lists)
    return zones
