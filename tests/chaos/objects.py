"""Reads Kubernetes objects for the watcher. It imports nothing of Rabbet's, so it cannot share a mistake."""

import json
import re
from fractions import Fraction

FOREIGN = "chaos.test/foreign"
USERS_CORDON = "chaos.test/cordon"
POOL = "karpenter.sh/nodepool"
NEVER_LAUNCHED = "never-launched"
UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
UNITS["Ti"] = 2**40


def amount(quantity):
    number, unit = re.fullmatch(r"([\d.]+)(\w*)", str(quantity)).groups()
    return Fraction(number) * UNITS[unit]


def dig(item, *path, default=None):
    for key in path:
        item = (item or {}).get(key)
    return default if item is None else item


def condition(item, kind):
    return next((c for c in dig(item, "status", "conditions", default=()) if c["type"] == kind), {})


def holds(item, kind):
    return condition(item, kind).get("status") == "True"


def is_deleting(item):
    return "deletionTimestamp" in item["metadata"]


def is_finished(pod):
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def is_workload(pod):
    owners = dig(pod, "metadata", "ownerReferences", default=())
    return all(owner["kind"] not in ("DaemonSet", "Node") for owner in owners)


def is_foreign(name):
    return name.startswith("foreign")


def app_of(pod):
    return dig(pod, "metadata", "labels", "app", default="")


def can_come_back(pod):
    """No taint keeps it off a node that is being drained."""
    return app_of(pod).startswith(("tolerant", "named", "pinned"))


def is_left_to_the_scheduler(pod):
    return app_of(pod) in ("device", "gated", "other-scheduler")


def is_protected(item):
    return dig(item, "metadata", "annotations", "karpenter.sh/do-not-disrupt") == "true"


def is_healthy(pod):
    return pod is not None and holds(pod, "Ready") and not is_deleting(pod)


def is_evicted(pod):
    return condition(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def counts_for_spread(pod):
    return pod is not None and "nodeName" in pod["spec"] and not is_deleting(pod) and not is_finished(pod)


def selects(selector, pod):
    return selector["matchLabels"].items() <= dig(pod, "metadata", "labels", default={}).items()


def requests(pod, resource):
    asked = (dig(container, "resources", "requests", resource, default=0) for container in pod["spec"]["containers"])
    return 1 if resource == "pods" else sum(map(amount, asked))


def repels(pod, other):
    path = ("spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return any(selects(term["labelSelector"], other) for term in dig(pod, *path, default=()))


def host_ports(pod):
    return {port["hostPort"] for c in pod["spec"]["containers"] for port in c.get("ports", ()) if "hostPort" in port}


def tolerates(pod, taint):
    return any(
        each.get("key", taint["key"]) == taint["key"] and each.get("effect", taint["effect"]) == taint["effect"]
        for each in pod["spec"].get("tolerations", ())
    )


def only_takes_back(body):
    """Whether a patch only removes annotations, a cordon or a disruption's taint, as the stand-down does.

    Having the scheduler try again a pod that the extender refused takes that refusal back.
    """
    patch = json.loads(body)
    metadata, spec = dict(patch.pop("metadata", {})), dict(patch.pop("spec", {}))
    metadata.pop("resourceVersion", None)
    metadata.pop("uid", None)
    annotations, taints = dict(metadata.pop("annotations", {})), spec.pop("taints", None) or ()
    annotations.pop("rabbet.sh/nudged", None)
    adds = any(annotations.values()) or spec.pop("unschedulable", None) or any("disrupt" in t["key"] for t in taints)
    return not (adds or patch or metadata or spec)
