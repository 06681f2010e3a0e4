"""The life of a simulated node: launch, registration and termination. Nodes of no NodePool are copied as they are."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from provisioner.nodeclaim.node_sync import registration_patch
from provisioner.observer.measurements import Measurements
from provisioner.observer.pods import Pods
from provisioner.observer.saved_nodes import SavedNode, sizes_of
from provisioner.runtime.nodeclaim_writes import set_status
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.controllers import SimulatedContext
from rabbet.api import names
from rabbet.api.core.node import Hold, Node
from rabbet.api.core.volumes import CsiNode
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.nodeclaim import INITIALIZED, INSTANCE_TERMINATING, LAUNCHED, REGISTERED, NodeClaim, Planned
from rabbet.api.meta import READY, Condition, Meta
from rabbet.api.taints import DISRUPTED
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import CSI_NODE, NODE, NODE_CLAIM
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.scheduling.evictability import is_protected
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.nodepool_readiness import kubelet_of

SIMULATED = "simulated:///"
"""How the provider id of a node that never existed begins."""
_LAUNCH_SECONDS, _DRAIN_TICK = 1, 0.5


class Nodes:
    """Stands in for the cloud, and for the controllers that would call it."""

    def __init__(
        self, context: SimulatedContext, real: InformersWithNodePools, pods: Pods, measurements: Measurements
    ) -> None:
        self._context, self._api, self._clock, self._informers = context, context.api, context.clock, context.informers
        self._real, self._pods, self._measurements = real, pods, measurements
        self._unmanaged: set[str] = set()
        self._informers.claims.listen(self._claim_changed)

    def is_unmanaged(self, node_name: str) -> bool:
        return node_name in self._unmanaged

    def start(self, saved: Iterable[SavedNode]) -> dict[str, list[str]]:
        """Returns the nodes on which each group had pods."""
        places = defaultdict(list)
        for each in saved:
            self._api.create(NODE_CLAIM, each.claim)
            name = self._api.create(NODE, each.node).meta.name
            self._api.put(CSI_NODE, CsiNode(Meta(name), each.drivers))
            for group in each.groups:
                places[group].append(name)
        for node in self._real.nodes.all():
            self._copy_if_unmanaged(node.meta.name)
        self._real.nodes.listen(self._real_changed)
        self._real.csi_nodes.listen(self._real_changed)
        return places

    def types_of(self, claim: NodeClaim) -> tuple[InstanceType, ...]:
        context, node_class = self._context, self._context.node_class(claim.class_name)
        if node_class is None:
            return ()
        return context.provider.instance_types(node_class, kubelet_of(context.pool(claim.pool_name), node_class))

    def _real_changed(self, old: Node | CsiNode | None, new: Node | CsiNode | None) -> None:
        if changed := new or old:
            self._clock.once(0, self._copy_if_unmanaged, changed.meta.name)

    def _copy_if_unmanaged(self, name: str) -> None:
        node = self._real.nodes.get(name)
        if node and names.NODE_CLASS not in node.meta.labels and not self._real_claim_of(node):
            # Names follow addresses, which are used again: the forecast may still have an earlier node of this name.
            if name in self._unmanaged or self._informers.nodes.get(name) is None:
                self._unmanaged.add(name)
                self._api.put(NODE, node)
                self._api.put(CSI_NODE, self._real.csi_nodes.get(name) or CsiNode(Meta(name), {}))
        elif name in self._unmanaged:
            self._unmanaged.remove(name)
            self._remove_node(name)

    def _real_claim_of(self, node: Node) -> NodeClaim | None:
        return self._real.claims_by_provider_id.first(node.provider_id)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and not old and not new.is_launched:
            self._clock.after(LATENCY, self._clock.start, self._launch(new.name))
        elif new and old and new.meta.is_deleting and not old.meta.is_deleting:
            self._clock.after(LATENCY, self._clock.start, self._terminate(new.name))

    def _launch(self, name: str) -> Iterator[float]:
        """The plan's first choice is always available."""
        context, claim = self._context, self._informers.claims.get(name)
        if claim is None or claim.meta.is_deleting or (planned := claim.planned) is None:
            return
        pool, node_class = context.pool(claim.pool_name), context.node_class(claim.class_name)
        instance_type = self._type_named(planned.instance_type, claim)
        offering = _planned_offering(claim, planned, instance_type) if instance_type else None
        if pool is None or node_class is None or instance_type is None or offering is None:
            self._api.remove(NODE_CLAIM, name)
            return
        claim = self._api.patch(NODE_CLAIM, name, {"metadata": {"labels": node_labels(pool, instance_type, offering)}})
        fields = {"providerID": SIMULATED + name, "imageID": context.provider.image_for(node_class, instance_type)}
        set_status(context, claim, Condition.met(LAUNCHED), fields=fields | sizes_of(instance_type))
        yield _LAUNCH_SECONDS + self._measurements.boot_seconds
        if (claim := self._informers.claims.get(name)) and not claim.meta.is_deleting:
            # A real node may have shown the type's true size meanwhile.
            self._register(claim, self._type_named(instance_type.name, claim) or instance_type)

    def _type_named(self, name: str, claim: NodeClaim) -> InstanceType | None:
        return next((each for each in self.types_of(claim) if each.name == name), None)

    def _register(self, claim: NodeClaim, instance_type: InstanceType) -> None:
        manifest = {
            "metadata": {"name": claim.name, "labels": {names.HOSTNAME: claim.name}},
            "spec": {"providerID": claim.provider_id},
            "status": {**sizes_of(instance_type), "conditions": [Condition.met(READY)]},
        }
        hold = Hold(self._clock.now() + self._context.settings.hold_duration)
        # The boot time includes the wait for start-up taints.
        patch = registration_patch(replace(claim, startup_taints=()), self._api.create(NODE, manifest), hold)
        self._api.patch(NODE, claim.name, patch)
        self._api.put(CSI_NODE, CsiNode(Meta(claim.name), instance_type.attach_limits))
        set_status(
            self._context, claim, *map(Condition.met, (REGISTERED, INITIALIZED)), fields={"nodeName": claim.name}
        )

    def _terminate(self, name: str) -> Iterator[float]:
        settings, claims = self._context.settings, self._informers.claims
        if (claim := claims.get(name)) is None:
            return
        if node := self._context.node_of(claim):
            self._api.patch(NODE, node.meta.name, {"spec": {"taints": [DISRUPTED]}})
            self._drain(claim)
            yield settings.min_drain_time.total_seconds()
            while self._drain(claim):
                yield _DRAIN_TICK
        set_status(self._context, claims.get(name) or claim, Condition.met(INSTANCE_TERMINATING))
        yield settings.termination_poll_interval.total_seconds()
        if node:
            self._remove_node(node.meta.name)
        self._api.remove(NODE_CLAIM, name)

    def _drain(self, claim: NodeClaim) -> bool:
        """Returns whether pods are left. One that came after the deletion would only come back again."""
        now, began, grace = self._clock.now(), claim.meta.deleted_at, claim.termination_grace_period
        if began is None or (grace is not None and now >= began + grace):
            return False
        on_node = self._informers.pods_by_node.get(claim.node_name)
        pods = [pod for pod in on_node if (pod.meta.created_at or began).replace(microsecond=0) <= began]
        for pod in pods:
            if pod.is_active and not is_protected(pod, now):
                with suppress(ApiError):
                    self._pods.evict(pod.meta.key)
        return bool(pods)

    def _remove_node(self, name: str) -> None:
        for pod in self._informers.pods_by_node.get(name):
            self._pods.remove(pod)
        self._api.remove(NODE, name)
        self._api.remove(CSI_NODE, name)


def _planned_offering(claim: NodeClaim, planned: Planned, instance_type: InstanceType) -> Offering | None:
    """A type can have several in a zone, which differ in their capacity reservation or their placement."""
    alike = (o for o in instance_type.offerings if (o.zone, o.capacity_type) == (planned.zone, planned.capacity_type))
    allowed = (o for o in alike if all(claim.requirements.get(key).allows(value) for key, value in o.labels.items()))
    # A NodeClaim names each label of its placement.
    placed = (o for o in allowed if all(key in claim.requirements for key, _ in o.placement))
    return min(placed, key=lambda o: (-len(o.placement), bool(o.unavailable), o.price), default=None)
