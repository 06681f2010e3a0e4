"""Sees every change to pods and nodes, so that a test can tell what was true at the worst moment."""

import pytest

from rabbet.api.taints import DISRUPTED, DISRUPTING, has_disruption_taint
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import NODE, POD

QUICK = {
    "DISRUPTION_INTERVAL": "500ms",
    "DISRUPTION_SETTLE_TIME": "1s",
    "MIN_NODE_AGE": "0s",
    "WORKLOAD_COOLDOWN": "0s",
    "BATCH_IDLE_DURATION": "500ms",
    "MIN_DRAIN_TIME": "200ms",
    "TERMINATION_POLL_INTERVAL": "500ms",
}
quick = pytest.mark.sandbox(settings=QUICK)
UNLIMITED = [{"nodes": "100%"}]


def name_of(manifest):
    return manifest["metadata"]["name"]


def tainted(cluster):
    nodes, keys = cluster.list("Node"), (DISRUPTING.key, DISRUPTED.key)
    return [name_of(each) for each in nodes if any(t["key"] in keys for t in each["spec"].get("taints", []))]


def set_disruption(cluster, **fields):
    cluster.patch("NodePool", "default", {"spec": {"disruption": fields}})


def messages(cluster, reason):
    return [event["message"] for event in cluster.events(reason)]


class Witness:
    def __init__(self, cluster, app):
        self.fewest_ready = None
        self.most_out = 0
        """Nodes tainted or being deleted at once."""
        self.ever_unschedulable = set()
        self.gone = set()
        self._app = app
        self._pods, self._nodes = Informer(cluster.client, POD), Informer(cluster.client, NODE)

    def __enter__(self):
        for cache in (self._pods, self._nodes):
            assert cache.start().wait_until_synced(60)
        self._pods.listen(self._pod_changed)
        self._nodes.listen(self._node_changed)
        return self

    def __exit__(self, *_):
        self._pods.stop()
        self._nodes.stop()

    def _pod_changed(self, old, new):
        ready = sum(p.is_ready and p.is_active and p.meta.labels.get("app") == self._app for p in self._pods.all())
        self.fewest_ready = ready if self.fewest_ready is None else min(ready, self.fewest_ready)
        if new and new.is_unschedulable:
            self.ever_unschedulable.add(new.meta.name)
        if old and not (new and new.is_active):
            self.gone.add(old.meta.name)

    def _node_changed(self, *_):
        out = sum(has_disruption_taint(node.taints) or node.meta.is_deleting for node in self._nodes.all())
        self.most_out = max(out, self.most_out)
