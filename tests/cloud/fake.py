"""A cloud in memory, with a kind of NodeClass of its own. It shows that the provisioner needs nothing of AWS."""

import hashlib
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition, Meta
from rabbet.cloud.provider import ClassStatus, CloudError, Instance, LaunchResult, Shortfall
from rabbet.kube.kinds import Kind

DISK_DRIFT = Drift("DiskDrift", "its disk is out of date")
TRAITS = CloudTraits(max_instance_types=60, drift_reasons=frozenset({DISK_DRIFT.reason}))


class FakeNodeClass(NodeClass, frozen=True):
    traits = TRAITS


class _Manifest(msgspec.Struct):
    metadata: Meta
    spec: dict[str, str]
    status: dict[str, Any] = {}


def _decode_class(raw):
    found = msgspec.json.decode(raw, type=_Manifest)
    digest = hashlib.sha256(msgspec.json.encode(found.spec, order="sorted")).hexdigest()
    conditions = msgspec.convert(found.status.get("conditions", ()), tuple[Condition, ...])
    return Stored(
        found.metadata, FakeNodeClass(found.metadata, Kubelet(), digest, found.spec), (), conditions, found.status
    )


CLASS_KIND = Kind("fake.example/v1", "FakeNodeClass", "fakenodeclasses", _decode_class)


def node_class(name="default", **spec):
    return {"apiVersion": CLASS_KIND.api_version, "kind": CLASS_KIND.name, "metadata": {"name": name}, "spec": spec}


def provider_id(instance_id):
    return f"fake://{instance_id}"


class FakeProvider:
    """A test sets and reads the attributes."""

    traits = TRAITS

    def __init__(self, types, now):
        self.types, self.has_every_type, self._now = types, True, now
        self.launched = {}
        """Instances by provider id, ended ones too."""
        self.drifted, self.avoided = set(), []
        self.queue, self.reclaimed = None, []
        """Interruptions: those not yet acknowledged (None with no queue), and those that a poll shows."""
        self.errors, self.calls = {}, Counter()
        """By method, for `interruptions` and `poll_interruptions`."""

    def resolve(self, node_class, context):
        return ClassStatus((Condition.met("DiskReady"),), {})

    def offer_unpriced(self, type_names):
        pass

    def instance_types(self, node_class, kubelet):
        return self.types

    def lists_every_type(self, class_conditions):
        return self.has_every_type

    def price_source(self):
        return "live"

    def launch(self, request):
        if found := self.find(request.token):
            return LaunchResult(found)
        allowed = [
            (offering.price, each.name, offering.zone, offering.capacity_type)
            for each in self.types
            for offering in each.offerings
            if not offering.unavailable
            and request.requirements.first_unmet({**request.labels, **each.labels, **offering.labels}) is None
        ]
        if not allowed:
            return LaunchResult((), Shortfall.NO_CAPACITY, "SoldOut", "nothing that it allows is left")
        for _ in range(request.count):
            made = Instance(provider_id(len(self.launched)), *min(allowed)[1:], self._now(), token=request.token)
            self.launched[made.provider_id] = replace(made, pool_name=request.labels[names.NODE_POOL])
        return LaunchResult(self.find(request.token))

    def find(self, token):
        return tuple(each for each in self.launched.values() if each.token == token)

    def instances(self):
        return [each for each in self.launched.values() if not each.has_ended]

    def describe(self, provider_ids):
        return {each: self.launched[each] for each in provider_ids if each in self.launched}

    def terminate(self, provider_ids):
        for each, instance in self.describe(provider_ids).items():
            self.launched[each] = replace(instance, is_ending=True, has_ended=True)
        return {each: None if each in self.launched else CloudError("NotFound", each) for each in provider_ids}

    def annotations(self, instance, class_status):
        return {"fake.example/rack": "1"}

    def drift(self, instance, node_class, previous=None):
        return DISK_DRIFT if self.instance_id(instance.provider_id) in self.drifted else None

    def avoid(self, instance_type, zone, capacity_type, reason):
        self.avoided.append((instance_type, zone, capacity_type))

    def avoid_cause_of(self, failed):
        return False

    def instance_id(self, provider_id):
        return provider_id.removeprefix("fake://")

    def interruptions(self):
        return self._answer("interruptions", self.queue)

    def late_labels(self, provider_id, labels):
        return {}

    def advertised_sizes(self):
        return {}

    def failed_checks(self):
        return []

    def shifted_zones(self):
        return frozenset()

    def cluster_ca_hash(self, node_class, recorded=()):
        return ""

    def poll_interruptions(self):
        return self._answer("poll_interruptions", self.reclaimed)

    def acknowledge(self, interruptions):
        self.queue = [each for each in self.queue if each not in interruptions]

    def check_capacity_reservations(self, ids):
        return {}

    def dump_state(self):
        return b"{}"

    def _nothing_to_do(self, *_):
        """It makes nothing for a NodeClass, has no tags, and learns nothing."""

    release = tag = observe = maintain = restore = _nothing_to_do

    def _answer(self, method, answer):
        self.calls[method] += 1
        if method in self.errors:
            raise self.errors[method]
        return answer
