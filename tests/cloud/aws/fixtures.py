"""Builders for the provider's tests."""

import itertools
import time

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import Meta, readiness
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, Family, SelectorTerm
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.cloud.aws.provider import AwsSettings
from rabbet.cloud.provider import LaunchRequest
from rabbet.sandbox.ec2 import account
from tests.builders import requirements, resources

A, B, C = (account.REGION + letter for letter in "abc")
DISCOVERED = (SelectorTerm(tags=tuple(account.DISCOVERY_TAGS.items())),)
OWNED = {"kubernetes.io/cluster/demo": "owned", names.NODE_POOL: "default", names.NODE_CLASS: "default"}
_serial = itertools.count()


class Clock:
    """Stands still, but for a microsecond at each reading so that events keep their order."""

    def __init__(self):
        self._start, self._readings = time.time(), itertools.count()

    def __call__(self):
        return self._start + next(self._readings) / 1e6

    def advance(self, seconds):
        self._start += seconds


def settings(**changes):
    usual = {"cluster_name": "demo", "region": account.REGION, "kubernetes_version": lambda: "v1.34.1"}
    return AwsSettings(**{**usual, "cluster_dns": "127.200.0.10", "call_attempts": 1, **changes})


def node_class(name="default", family=Family.AL2023, generation=1, **changes):
    spec = {"subnet_terms": DISCOVERED, "security_group_terms": DISCOVERED}
    spec |= {} if "role" in changes else {"instance_profile": account.NODE_INSTANCE_PROFILE}
    spec |= {} if "image_terms" in changes else {"alias": Alias(family)}
    return hashed_class(Meta(name, uid=f"uid-{name}", generation=generation), ClassSpec(family, **(spec | changes)))


def request(types=("m5.large",), *, kinds=("on-demand",), zones=(A, B, C), of=None, more=(), **changes):
    wanted = [(names.CAPACITY_TYPE, "In", *kinds), (names.ZONE, "In", *zones), *more]
    fields = {
        "token": f"token-{next(_serial)}",
        "count": 1,
        "node_class": of or node_class(),
        "kubelet": Kubelet(),
        "requirements": requirements(*wanted, *([(names.INSTANCE_TYPE, "In", *types)] if types else [])),
        "requests": resources(cpu="1"),
        "labels": {names.NODE_POOL: "default"},
        "taints": (),
    }
    return LaunchRequest(**(fields | changes))


def ready(provider, of=None):
    return readiness(provider.resolve(of or node_class()).conditions)


def types_of(provider, of=None, kubelet=None):
    return {each.name: each for each in provider.instance_types(of or node_class(), kubelet or Kubelet())}


def unavailable(provider, of=None):
    return {
        (name, offering.zone, offering.capacity_type): offering.unavailable
        for name, each in types_of(provider, of).items()
        for offering in each.offerings
        if offering.unavailable
    }
