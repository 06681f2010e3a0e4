"""A cluster's objects, listed once."""

from rabbet.api.core.volumes import Storage
from rabbet.kube import kinds
from rabbet.kube.client import Client
from rabbet.state.objects import Objects, by_key


def list_objects(client: Client, class_kind: kinds.ClassKind) -> Objects:
    return Objects(
        pools=client.list(kinds.NODE_POOL.referring_to(class_kind)),
        classes=client.list(class_kind),
        pods=client.list(kinds.POD),
        nodes=client.list(kinds.NODE),
        claims=client.list(kinds.NODE_CLAIM.referring_to(class_kind)),
        daemon_sets=client.list(kinds.DAEMON_SET),
        budgets=client.list(kinds.DISRUPTION_BUDGET),
        storage=Storage(
            by_key(client.list(kinds.VOLUME_CLAIM)),
            by_key(client.list(kinds.VOLUME)),
            by_key(client.list(kinds.STORAGE_CLASS)),
        ),
        csi_nodes=by_key(client.list(kinds.CSI_NODE)),
        namespaces={namespace.meta.name: namespace.meta.labels for namespace in client.list(kinds.NAMESPACE)},
    )
