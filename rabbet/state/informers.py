"""The informers that keep a cluster's objects current."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from rabbet.api.core.pod_constraints import Spread
from rabbet.api.core.volumes import Storage
from rabbet.api.meta import Object
from rabbet.kube import kinds
from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import ClassKind, Kind
from rabbet.state.default_spread import DefaultSpreadKeeper
from rabbet.state.gangs import GROUP_KINDS, group_sizes, with_gangs
from rabbet.state.objects import Objects

T = TypeVar("T", bound=Object)


class Informers:
    """The informers that it takes to check whether a pod fits a node."""

    def __init__(self, client: Client, class_kind: ClassKind, default_spreads: Sequence[Spread] = ()) -> None:
        self._client = client
        self._informers: list[Informer[Any]] = []
        self.pods = self.watch(kinds.POD)
        self.nodes = self.watch(kinds.NODE)
        self.claims = self.watch(kinds.NODE_CLAIM.referring_to(class_kind))
        self.daemon_sets = self.watch(kinds.DAEMON_SET)
        self.namespaces = self.watch(kinds.NAMESPACE)
        self.volume_claims = self.watch(kinds.VOLUME_CLAIM)
        self.volumes = self.watch(kinds.VOLUME)
        self.storage_classes = self.watch(kinds.STORAGE_CLASS)
        self.csi_nodes = self.watch(kinds.CSI_NODE)
        self._defaults = DefaultSpreadKeeper(default_spreads, self.pods, self.watch) if default_spreads else None
        self.pods_by_node = self.pods.index(lambda pod: pod.node_name)
        # Names are reused when addresses are, so a node and its NodeClaim are matched by provider id alone.
        self.nodes_by_provider_id = self.nodes.index(lambda node: node.provider_id)
        self.claims_by_provider_id = self.claims.index(lambda claim: claim.provider_id)

    def watch(self, kind: Kind[T]) -> Informer[T]:
        """Adds an informer. Call it before `start`."""
        informer = Informer(self._client, kind)
        self._informers.append(informer)
        return informer

    def start(self) -> Self:
        for informer in self._informers:
            informer.start()
        if self._defaults:
            self._defaults.start()
        return self

    def stop(self) -> None:
        for informer in self._informers:
            informer.stop()

    def wait_until_synced(self, timeout: float | None = None) -> bool:
        is_synced = all(informer.wait_until_synced(timeout) for informer in self._informers)
        if is_synced and self._defaults:
            self._defaults.catch_up()
        return is_synced

    @property
    def is_fresh(self) -> bool:
        return all(informer.is_fresh for informer in self._informers)

    @property
    def stale_seconds(self) -> float:
        return max(informer.stale_seconds for informer in self._informers)

    @property
    def changes(self) -> int:
        return sum(informer.changes for informer in self._informers)

    def storage(self) -> Storage:
        return Storage(self.volume_claims.by_key(), self.volumes.by_key(), self.storage_classes.by_key())

    def namespace_labels(self) -> dict[str, dict[str, str]]:
        return {namespace.meta.name: dict(namespace.meta.labels) for namespace in self.namespaces.all()}

    def objects(self) -> Objects:
        # NodeClaims before nodes: a registered or initialized one must not be paired with its node's earlier state.
        return Objects(
            pods=self.pods.all(),
            claims=self.claims.all(),
            nodes=self.nodes.all(),
            daemon_sets=self.daemon_sets.all(),
            storage=self.storage(),
            csi_nodes=self.csi_nodes.by_key(),
            namespaces=self.namespace_labels(),
        )


class InformersWithNodePools(Informers):
    """The informers that it also takes to launch and remove nodes."""

    def __init__(self, client: Client, class_kind: ClassKind, default_spreads: Sequence[Spread] = ()) -> None:
        super().__init__(client, class_kind, default_spreads)
        self.pools = self.watch(kinds.NODE_POOL.referring_to(class_kind))
        self.classes = self.watch(class_kind)
        self.overlays = self.watch(kinds.NODE_OVERLAY)
        self.commitments = self.watch(kinds.COMMITMENT)
        self.budgets = self.watch(kinds.DISRUPTION_BUDGET)
        self.attachments = self.watch(kinds.VOLUME_ATTACHMENT)
        self.pod_groups = [self.watch(kind) for kind in GROUP_KINDS]
        self.claims_by_pool = self.claims.index(lambda claim: claim.pool_name)
        self.claims_by_class = self.claims.index(lambda claim: claim.class_name)
        self.attachments_by_node = self.attachments.index(lambda attachment: attachment.node_name)

    def objects(self) -> Objects:
        objects = super().objects()
        return replace(
            objects,
            pods=with_gangs(objects.pods, self.group_sizes()),
            pools=self.pools.all(),
            classes=self.classes.all(),
            budgets=self.budgets.all(),
            overlays=self.overlays.all(),
            commitments=self.commitments.all(),
        )

    def group_sizes(self) -> dict[str, int]:
        return group_sizes((each.kind, each.all()) for each in self.pod_groups)
