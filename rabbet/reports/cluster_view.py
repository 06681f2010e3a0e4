"""A cluster as the commands see it: its objects, the provisioner's saved state, and the age of both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, structs

from rabbet.api import names
from rabbet.api.karpenter.deployment import Controller
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import priced_by_name
from rabbet.cloud.cloud import Cloud, SavedOfferings
from rabbet.disruption.history import SECTION, decode_history
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client, NotFoundError
from rabbet.planner.gangs import launches
from rabbet.planner.options import Options
from rabbet.reports.errors import ReportError
from rabbet.reports.installation import KARPENTER, cluster_region, find_named
from rabbet.reports.leadership import Leadership, find_leadership
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.schema.scheduler_config import default_spreads
from rabbet.state import config_map, observation
from rabbet.state.buffers import list_buffers
from rabbet.state.default_spread import with_default_spread
from rabbet.state.disruption_inputs import DEPLOYMENT, build_inputs
from rabbet.state.gangs import GROUP_KINDS, group_sizes, with_gangs
from rabbet.state.listing import list_objects
from rabbet.state.objects import Objects, by_key
from rabbet.state.observation import OBSERVATION_MAP, Observation
from rabbet.state.snapshot_builder import build_snapshot

T = TypeVar("T")

OVERLAYS_ARE_OFF = "NodeOverlays have no effect until FEATURE_GATES has NodeOverlay=true"


class Freshness(Struct, frozen=True, rename="camel"):
    read_at: datetime
    autoscaler: str | None
    """Rabbet or Karpenter, whichever leads."""
    prices: str
    prices_changed_at: datetime | None
    """When the provisioner last found live prices changed."""
    state_saved_at: datetime | None
    """When the provisioner last saved a change to prices, capacity or its disruption history."""
    standby: str | None = None
    """Why Rabbet stands by, or would if it were installed."""


@dataclass(frozen=True)
class ClusterView:
    cloud: Cloud
    objects: Objects
    now: datetime
    offerings: SavedOfferings
    saved_state: config_map.SavedState
    leader: str | None = None
    standby: str | None = None
    notes: tuple[str, ...] = ()
    """What could not be read, and so is missing from the answers."""
    ignores_overlays: bool = False
    observed: Observation | None = None
    """What observe mode has found, if it is installed."""

    def with_objects(self, objects: Objects) -> "ClusterView":
        return replace(self, objects=objects)

    @property
    def freshness(self) -> Freshness:
        read_at = self.now.replace(microsecond=0)
        source, changed_at = self.offerings.price_source, self.offerings.prices_changed_at
        return Freshness(read_at, self.leader, source, changed_at, self.saved_state.saved_at, self.standby)

    @cached_property
    def options(self) -> Options:
        return self.saved_state.published_settings.options

    @cached_property
    def snapshot(self) -> Snapshot:
        statuses = {each.meta.name: each.status for each in self.objects.classes}
        objects = structs.replace(self.objects, overlays=()) if self.ignores_overlays else self.objects
        unpriced = priced_by_name(each.value for each in objects.overlays)
        built: dict[tuple[str, Kubelet], tuple[InstanceType, ...]] = {}

        def types_for(node_class: NodeClass, kubelet: Kubelet) -> tuple[InstanceType, ...]:
            if (key := (node_class.name, kubelet)) not in built:
                built[key] = self.offerings.instance_types(
                    node_class, kubelet, statuses[node_class.name], self.now, unpriced
                )
            return built[key]

        snapshot = build_snapshot(objects, types_for, self.now, paused=self.saved_state.published_settings.paused)
        shortages = launches.Shortages.decode(self.saved_state.section(launches.SECTION))
        return structs.replace(snapshot, gang_shortages=shortages.avoided(self.now))

    @cached_property
    def hosts(self) -> dict[str, StateNode]:
        return {host.name: host for host in self.snapshot.hosts}

    @cached_property
    def inputs(self) -> DisruptionInputs:
        history, policy = (
            decode_history(self.saved_state.section(SECTION)),
            self.saved_state.published_settings.disruption,
        )
        # The provisioner writes the time of each node's last pod event on its NodeClaim.
        return build_inputs(self.objects, self.snapshot, history=history, policy=policy, pod_events={}, now=self.now)

    def price_of(self, host: StateNode) -> float | None:
        """The hourly price, also of a node with no usable NodePool."""
        return self.offerings.price_of(host.labels) if host.price is None else host.price

    def describe(self, host: StateNode) -> str:
        labels = host.labels
        kind = " ".join(filter(None, (labels.get(names.INSTANCE_TYPE), labels.get(names.CAPACITY_TYPE))))
        pool = f"NodePool {labels[names.NODE_POOL]}" if names.NODE_POOL in labels else ""
        facts = ", ".join(filter(None, (kind, labels.get(names.ZONE), pool)))
        return ("node " if host.node else "NodeClaim ") + host.name + (f" ({facts})" if facts else "")


def read_cluster_view(
    cloud: Cloud,
    client: Client,
    namespace: str | None,
    prices: Path | None,
    objects: Objects | None = None,
    deployments: Sequence[Controller] | None = None,
) -> ClusterView:
    """Lists whatever is not passed in. `namespace` is Rabbet's own. Raises ReportError and ApiError."""
    now = datetime.now(UTC)
    notes: list[str] = []
    objects = objects or _list(cloud, client, notes)
    found = _if_allowed(lambda: find_leadership(client, namespace, now, deployments), "who leads", notes)
    leadership = found or Leadership((), None, now)
    leader, lease = leadership.leader, leadership.rabbets_lease
    home = namespace or (lease.meta.namespace if lease else None)
    stored = _if_allowed(
        lambda: find_named(client, config_map.STATE_MAP, config_map.NAME, home),
        "the provisioner's prices and offerings",
        notes,
    )
    # What Rabbet left behind says nothing about a cluster that has gone back to Karpenter.
    saved_state = stored.saved_state() if stored and leader != KARPENTER else config_map.SavedState()
    try:
        offerings = cloud.saved_offerings(saved_state.section(config_map.CLOUD), cluster_region(objects), prices)
    except ValueError as error:
        raise ReportError(str(error)) from error
    notes += offerings.notes
    if spreads := default_spreads(saved_state.published_settings.scheduler_config):
        read = partial(with_default_spread, client, objects, spreads)
        objects = _if_allowed(read, "Services and ReplicaSets, which decide default spread", notes) or objects
    if objects.buffers and saved_state.published_settings.ignores_buffers:
        notes.append("CapacityBuffers have no effect until FEATURE_GATES has CapacityBuffer=true")
        objects = structs.replace(objects, buffers=())
    # With its gate off, Karpenter leaves them without a status.
    is_off = leader == KARPENTER and bool(objects.overlays) and not any(each.conditions for each in objects.overlays)
    is_off |= saved_state.published_settings.ignores_overlays
    if is_off and objects.overlays:
        notes.append(OVERLAYS_ARE_OFF)
    # Roles that were written without observe mode in mind need no note about it.
    kept = _if_allowed(lambda: find_named(client, OBSERVATION_MAP, observation.NAME, namespace), "", [])
    view = ClusterView(cloud, objects, now, offerings, saved_state, leader, leadership.standby, tuple(notes), is_off)
    return replace(view, observed=kept.observation if kept else None)


def _list(cloud: Cloud, client: Client, notes: list[str]) -> Objects:
    try:
        objects = list_objects(client, cloud.class_kind)
    except NotFoundError as error:
        server, version = client.credentials.server, kinds.NODE_POOL.api_version
        raise ReportError(
            f"the cluster at {server} does not serve {version}: it has neither Rabbet nor Karpenter 1.0 or later"
        ) from error
    deployments = _if_allowed(lambda: client.list(DEPLOYMENT), "Deployments, which show what can surge", notes)
    sources = {pod.gang.source for pod in objects.pods if pod.gang}
    listings = ((kind, client.list(kind)) for kind in GROUP_KINDS if kind.group in sources)
    sizes = _if_allowed(lambda: group_sizes(listings), "PodGroups", notes)
    objects = structs.replace(objects, pods=with_gangs(objects.pods, sizes or {}))
    buffers = _if_allowed(lambda: list_buffers(client), "CapacityBuffers", notes)
    commitments = _if_allowed(lambda: client.list(kinds.COMMITMENT), "Commitments", notes)
    overlays = _if_allowed(lambda: client.list(kinds.NODE_OVERLAY), "NodeOverlays", notes)
    return structs.replace(
        objects,
        buffers=buffers or (),
        overlays=overlays or (),
        commitments=commitments or (),
        deployments=by_key(deployments or ()),
    )


def _if_allowed(read: Callable[[], T], what: str, notes: list[str]) -> T | None:
    try:
        return read()
    except ApiError as error:
        if error.status != 403:
            raise
        notes.append(f"no permission to read {what}, so the answer does without")
        return None
