"""The extender's parts, wired as in the program, over caches that a test fills and an API server that it scripts."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import urllib3
from msgspec.structs import replace

from extender.binder.controller import Binder
from extender.binder.rounds import is_ours_to_bind, next_round
from extender.cache.sync import SchedulerCache
from extender.settings import ExtenderSettings
from extender.verbs.app import create_app
from extender.verbs.filter import FilterVerb
from extender.verbs.prioritize import PrioritizeVerb
from rabbet.api import names
from rabbet.api.core.node import Hold, Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import CsiNode, Volume, VolumeClaim
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.meta import Meta
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.client import Client
from rabbet.kube.credentials import Credentials
from rabbet.state.informers import Informers
from tests.builders import node

SECOND = timedelta(seconds=1)


def now():
    return datetime.now(UTC)


class ScriptedClient(Client):
    """Takes every Binding, unless `answers` has an error or a status for that pod."""

    def __init__(self):
        super().__init__(Credentials("http://127.0.0.1:1"), qps=1e6, burst=10**6)
        self.bindings, self.answers, self.stored = [], {}, {}

    def open(self, method, path, query, timeout, data=None, *_, **__):
        binding = json.loads(data)
        name = binding["metadata"]["name"]
        self.bindings.append((name, binding["target"]["name"]))
        answer = self.answers.get(name, 201)
        if isinstance(answer, Exception):
            raise answer
        return urllib3.HTTPResponse(b'{"message": "no"}', status=answer)

    def get(self, kind, key):
        return self.stored.get(key)


class Rig:
    def __init__(self, window=60 * SECOND):
        self.client = ScriptedClient()
        self.informers = informers = Informers(self.client, EC2_NODE_CLASS)
        self._caches = {
            Pod: informers.pods,
            Node: informers.nodes,
            NodeClaim: informers.claims,
            DaemonSet: informers.daemon_sets,
            CsiNode: informers.csi_nodes,
            Volume: informers.volumes,
            VolumeClaim: informers.volume_claims,
        }
        self._versions = itertools.count(1)
        for cache in informers._informers:
            cache._synced.set()
        self.cache = SchedulerCache(informers)
        self.is_standing_by = False
        self.filter_verb = FilterVerb(self.cache, window, lambda: self.is_standing_by)
        self.scores = PrioritizeVerb(informers)
        self.election = SimpleNamespace(is_leading=True)
        self.events = Mock()
        self.binder = Binder(ExtenderSettings(), self.client, informers, self.cache, self.election, self.events)

    def http(self):
        return create_app(self.filter_verb, self.scores, self.client, ["scheduler"]).test_client()

    def put(self, *items):
        for item in items:
            item = replace(item, meta=replace(item.meta, resource_version=str(next(self._versions))))
            self._caches[type(item)].record(item)
            if not isinstance(item, NodeClaim):
                self.client.stored[item.meta.key] = item

    def delete(self, item):
        self._caches[type(item)]._change(item.meta.key, None)

    def reserve(self, name, pods, *, plan="plan", age=0, seconds=600, **fields):
        made = now() - age * SECOND
        reservation = PodReservation.of(plan, pods, made, made + seconds * SECOND)
        meta = Meta(f"claim-{name}", uid=name)
        self.put(claim := NodeClaim(meta, provider_id=f"aws:///a/i-{name}", reservation=reservation, **fields))
        return claim

    def join(self, name, *, held=False, started=True, labels=None, hold_seconds=600, **spec):
        labels = {names.REGISTERED: "true", **({names.INITIALIZED: "true"} if started else {}), **(labels or {})}
        hold = {names.HOLD: Hold(now() + hold_seconds * SECOND).encode()} if held else {}
        self.put(joined := node(name, labels=labels, annotations=hold, **{"unschedulable": held, **spec}))
        return joined

    def allowed(self, pod, *offered):
        return self.filter_verb.filter(pod, list(offered)).allowed(list(offered))

    def may_bind(self, placements):
        return lambda pod: is_ours_to_bind(pod, placements.storage, ["default-scheduler"])

    def ready(self):
        with self.cache.current() as placements:
            return next_round(placements, self.may_bind(placements), now()).ready


def on(node_name, pod):
    return replace(pod, node_name=node_name, is_unschedulable=False)


def deleting(item):
    return replace(item, meta=replace(item.meta, deleted_at=now()))
