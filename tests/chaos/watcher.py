"""The rules that must hold whatever goes wrong. It imports nothing of Rabbet's, so it cannot share a mistake."""

import json
import math
from collections import Counter, defaultdict
from datetime import datetime

from tests.chaos.objects import (
    FOREIGN,
    NEVER_LAUNCHED,
    POOL,
    USERS_CORDON,
    amount,
    app_of,
    can_come_back,
    condition,
    counts_for_spread,
    dig,
    holds,
    host_ports,
    is_deleting,
    is_evicted,
    is_finished,
    is_foreign,
    is_healthy,
    is_left_to_the_scheduler,
    is_protected,
    is_workload,
    only_takes_back,
    repels,
    requests,
    selects,
    tolerates,
)

# Neither the scheduler nor the binder can know of a change that it has not heard of yet.
IN_FLIGHT_SECONDS = 15
# A pod that comes back may be tried again after each back-off. A loop makes two evictions a second.
MOST_EVICTIONS_FROM_ONE_NODE = 12
# Any replica lifts a gate at 15 s, and faults never stop them all. The rest is for an API server that restarts.
LONGEST_GATE_SECONDS = 15 + 2 * IN_FLIGHT_SECONDS


def has_our_gate(pod):
    return {"name": "rabbet.sh/steering"} in dig(pod, "spec", "schedulingGates", default=())


class Watcher:
    def __init__(self):
        self.objects = defaultdict(dict)
        self.violations = []
        self.last_move_at = 0
        self.moves = 0
        self.thawed_at = -math.inf
        """When a frozen binder was last resumed: a bind that it had already decided on may then still go out."""
        self.are_bystanders_placed = False
        self._karpenter_since = math.inf
        self._evictions = Counter()
        self._ready_at = {}
        self._tainted_at = {}
        self._stays = defaultdict(dict)
        """By provider id and pod uid: the pod, and when it came and began to leave."""
        self._provider_ids = {}
        self._tokens = defaultdict(set)
        self._instance_of = {}
        self._was_leaving_at = {}
        self._health_lost_at = defaultdict(float)
        self._recounted_at = defaultdict(float)
        """By app: when its counts for spread last changed other than by the binder."""
        self._born_at = {}
        self._gated_at = {}

    def broke(self, rule, what):
        self.violations.append(f"rule {rule}: {what}")

    def on_change(self, kind, name, new, now):
        if kind in ("NodePool", "NodeClaim") and is_foreign(name):
            if self.are_bystanders_placed:
                self.broke(2, f"another provider's {kind} {name} was changed")
            return
        if kind == "Karpenter":
            self._karpenter_since = min(self._karpenter_since, now) if dig(new, "spec", "replicas") else math.inf
        old = self.objects[kind].get(name)
        if new is None:
            self.objects[kind].pop(name, None)
        else:
            self.objects[kind][name] = new
        judges = {"Pod": self._pod, "Node": self._node, "NodeClaim": self._claim}
        if kind in judges and (old or new):
            judges[kind](name, old, new, now)

    def on_request(self, method, path, body, now):
        """A write of the provisioner or the extender. No pool in the run has a terminationGracePeriod."""
        subject = dig(json.loads(body), "involvedObject", "name", default="") if path.endswith("/events") else ""
        if any(map(is_foreign, [subject, *path.split("/")])):
            self.broke(2, f"{method} {path} {subject} wrote to a foreign object")
        if now > self._karpenter_since + IN_FLIGHT_SECONDS and not (method == "PATCH" and only_takes_back(body)):
            self.broke(6, f"{method} {path} was sent while Karpenter wanted replicas")
        # A pod that came back is cleared away once its instance has ended, which `_check_drained` judges.
        if method == "DELETE" and "/pods/" in path and "/pods/tolerant" not in path:
            self.broke(4, f"{path} was deleted without asking its budget")

    def _moved(self, now):
        self.moves += 1
        self.last_move_at = now

    def _pods_on(self, node_name):
        return [
            p for p in self.objects["Pod"].values() if p["spec"].get("nodeName") == node_name and not is_finished(p)
        ]

    def _pod(self, name, old, new, now):
        pod = new or old
        node_name, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
        if has_our_gate(new):
            self._gated_at.setdefault(uid, now)
        elif (lasted := now - self._gated_at.pop(uid, now)) > LONGEST_GATE_SECONDS:
            self.broke(5, f"{name} was gated for {lasted:.0f} s")
        if new and node_name and not dig(old, "spec", "nodeName"):
            is_our_bind = dig(new, "metadata", "annotations", "rabbet.sh/bound-by")
            if is_our_bind and is_left_to_the_scheduler(new):
                self.broke(3, f"{name} was bound by the binder")
            # A pod that is created with a nodeName was bound by nobody.
            is_scheduled = not app_of(new).startswith(("named", "static", "slow"))
            if is_scheduled and (now > self.thawed_at + IN_FLIGHT_SECONDS or not is_our_bind):
                self._bound(name, new, now)
            if is_workload(new):
                self._stays[self._provider_ids.get(node_name)][uid] = [new, now, math.inf]
        stay = self._stays[self._provider_ids.get(node_name)].get(uid)
        if stay and (new is None or is_deleting(new) or is_finished(new)):
            stay[2] = min(stay[2], now, self._deleted_at(pod))
        if is_healthy(new):
            self._ready_at.setdefault(uid, now)
        if counts_for_spread(old) and not counts_for_spread(new):
            self._recounted_at[app_of(pod)] = now
        if new and is_evicted(new) and not is_evicted(old):
            self._evicted(name, new, now)
        elif is_healthy(old) and not is_healthy(new) and not is_evicted(pod):
            self._health_lost_at[app_of(pod)] = now

    @staticmethod
    def _deleted_at(pod):
        """By the API server's clock, since the watcher may hear of it late."""
        metadata = pod["metadata"]
        if not is_deleting(pod):
            return math.inf
        return (
            datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp() - metadata["deletionGracePeriodSeconds"]
        )

    def _bound(self, name, pod, now):
        node_name = pod["spec"]["nodeName"]
        node = self.objects["Node"].get(node_name)
        if node is None:
            return
        together = self._pods_on(node_name)
        for resource in ("cpu", "memory", "pods"):
            if sum(requests(each, resource) for each in together) > amount(node["status"]["allocatable"][resource]):
                self.broke(3, f"{name} overbooks the {resource} of {node_name}")
        if not pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
            self.broke(3, f"{name} is on {node_name}, which misses its selector")
        for other in together:
            if other is not pod and (repels(pod, other) or repels(other, pod) or host_ports(pod) & host_ports(other)):
                self.broke(3, f"{name} shares {node_name} with {other['metadata']['name']}")
        # The scheduler's own binds may land in another order than it decided them in.
        if dig(pod, "metadata", "annotations", "rabbet.sh/bound-by"):
            self._check_spread(name, pod, node, now)
        else:
            self._recounted_at[app_of(pod)] = now
        for taint in node["spec"].get("taints", ()):
            is_old = self._tainted_at[node["metadata"]["uid"], taint["key"]] < now - IN_FLIGHT_SECONDS
            is_hold = taint["key"].endswith("/unschedulable") and not dig(node, "metadata", "annotations", USERS_CORDON)
            if is_old and not is_hold and taint["effect"] != "PreferNoSchedule" and not tolerates(pod, taint):
                self.broke(3, f"{name} does not tolerate {taint['key']} on {node_name}")

    def _check_spread(self, name, pod, node, now):
        """Judged only by what every scheduler must have known: old domains, and counts that have not just changed."""
        nodes = self.objects["Node"]
        for rule in pod["spec"].get("topologySpreadConstraints", ()):
            domains = {key: dig(each, "metadata", "labels", rule["topologyKey"]) for key, each in nodes.items()}
            counted = (p for p in self.objects["Pod"].values() if counts_for_spread(p))
            counts = Counter(domains.get(p["spec"]["nodeName"]) for p in counted if selects(rule["labelSelector"], p))
            known = {domain for key, domain in domains.items() if self._born_at[key] < now - IN_FLIGHT_SECONDS} - {None}
            here = counts[domains[node["metadata"]["name"]]]
            is_settled = now > self._recounted_at[app_of(pod)] + IN_FLIGHT_SECONDS
            is_hard = rule["whenUnsatisfiable"] == "DoNotSchedule"
            if is_hard and is_settled and any(here - counts[domain] > rule["maxSkew"] for domain in known):
                self.broke(3, f"{name} skews its spread to {dict(counts)}")

    def _evicted(self, name, pod, now):
        self._moved(now)
        self._evictions[app_of(pod), pod["spec"]["nodeName"]] += 1
        if can_come_back(pod) and self._evictions[app_of(pod), pod["spec"]["nodeName"]] > MOST_EVICTIONS_FROM_ONE_NODE:
            self.broke(4, f"{app_of(pod)} is evicted in a loop from {pod['spec']['nodeName']}")
        if app_of(pod).startswith("static"):
            self.broke(4, f"the static pod {name} was evicted")
        if is_protected(pod):
            self.broke(4, f"{name} was evicted though it is do-not-disrupt")
        # A budget's status trails a pod that has just failed for some other reason.
        if not is_healthy(pod) or now < self._health_lost_at[app_of(pod)] + IN_FLIGHT_SECONDS:
            return
        for budget in self.objects["PodDisruptionBudget"].values():
            covered = [each for each in self.objects["Pod"].values() if selects(budget["spec"]["selector"], each)]
            left = sum(is_healthy(each) and not is_evicted(each) for each in covered)
            if pod in covered and left < budget["spec"]["minAvailable"]:
                self.broke(4, f"evicting {name} left {left} healthy pods")

    def _node(self, name, old, new, now):
        if old is None:
            self._born_at[name] = now
        elif new is None:
            # Its pods stop counting with it.
            self._recounted_at |= {app_of(pod): now for pod in self._pods_on(name)}
        if new:
            self._provider_ids[name] = new["spec"].get("providerID")
            had = {taint["key"] for taint in dig(old, "spec", "taints", default=())}
            for key in {taint["key"] for taint in new["spec"].get("taints", ())} - had:
                # The taints that a node is born with were never unknown to anyone.
                self._tainted_at[new["metadata"]["uid"], key] = now if old else -math.inf
        is_placed = self.are_bystanders_placed and dig(old, "metadata", "labels", FOREIGN)
        if is_placed and (new is None or self._ours(new) != self._ours(old)):
            self.broke(2, f"the foreign node {name} was touched")
        if dig(new, "metadata", "annotations", USERS_CORDON) and not new["spec"].get("unschedulable"):
            self.broke(2, f"a user's cordon on {name} was lifted")

    @staticmethod
    def _ours(node):
        """What only an autoscaler would change."""
        metadata = node["metadata"]
        taints = [
            taint for taint in node["spec"].get("taints", ()) if not taint["key"].startswith("node.kubernetes.io/")
        ]
        annotations = [key for key in metadata.get("annotations", ()) if "karpenter" in key or "rabbet" in key]
        # The controller manager and the EBS driver add these, some seconds after the Node is made.
        added = ("beta.", "topology.ebs.csi.aws.com/")
        labels = {key: value for key, value in metadata["labels"].items() if not key.startswith(added)}
        return (
            taints,
            annotations,
            labels,
            metadata.get("finalizers"),
            is_deleting(node),
            node["spec"].get("unschedulable"),
        )

    def _claim(self, name, old, new, now):
        if old is None or (not is_deleting(old) and (new is None or is_deleting(new))):
            self._moved(now)
        if new is None:
            return
        if old is None and dig(new, "metadata", "labels", POOL) == NEVER_LAUNCHED:
            self.broke(1, f"{name} was launched for a pod that no new node can help")
        if attempt := dig(new, "metadata", "annotations", "rabbet.sh/launch"):
            self._tokens[json.loads(attempt)["token"]].add(name)
        provider_id = dig(new, "status", "providerID")
        if provider_id and self._instance_of.setdefault(name, provider_id) != provider_id:
            self.broke(1, f"{name} was given a second instance")
        # A replacement may launch once the command is recorded, a moment before the condition is set.
        is_noted = dig(new, "metadata", "annotations", "rabbet.sh/move")
        if is_noted or holds(new, "DisruptionReason") or holds(old, "DisruptionReason"):
            self._was_leaving_at[name] = now
        pool = self.objects["NodePool"].get(dig(new, "metadata", "labels", POOL))
        if pool and provider_id and not dig(old, "status", "providerID"):
            self._check_limit(pool, now)
        if pool and holds(new, "DisruptionReason") and not holds(old, "DisruptionReason"):
            self._check_budget(pool, name)
            is_consolidated = condition(new, "DisruptionReason").get("reason") == "Underutilized"
            if is_consolidated and "train" in map(
                app_of, filter(is_healthy, self._pods_on(dig(new, "status", "nodeName")))
            ):
                self.broke(4, f"{name} is being consolidated under a gang")
            if is_protected(self.objects["Node"].get(dig(new, "status", "nodeName"))):
                self.broke(4, f"{name} is being disrupted though its node is do-not-disrupt")

    def _claims_of(self, pool):
        name = pool["metadata"]["name"]
        return {
            k: claim for k, claim in self.objects["NodeClaim"].items() if dig(claim, "metadata", "labels", POOL) == name
        }

    def _check_limit(self, pool, now):
        # As in Karpenter, a node on its way out does not count, so that its replacement can be launched first.
        staying = [
            claim
            for name, claim in self._claims_of(pool).items()
            if not is_deleting(claim) and now > self._was_leaving_at.get(name, -math.inf) + 60
        ]
        for resource, limit in pool["spec"].get("limits", {}).items():
            each_has = 1 if resource == "nodes" else 0
            used = sum(amount(dig(claim, "status", "capacity", resource, default=each_has)) for claim in staying)
            if used > amount(limit):
                self.broke(4, f"pool {pool['metadata']['name']} has {used} {resource}, over its limit of {limit}")

    def _check_budget(self, pool, name):
        leaving = [
            claim
            for claim in self._claims_of(pool).values()
            if holds(claim, "DisruptionReason") and not holds(claim, "InstanceTerminating")
        ]
        if len(leaving) > min(int(budget["nodes"]) for budget in pool["spec"]["disruption"]["budgets"]):
            self.broke(4, f"{name} makes {len(leaving)} nodes of its pool that are being disrupted at once")

    def check_instances(self, instances, foreign_ids=()):
        """Takes every instance ever launched."""
        owned = set(self._instance_of.values())
        for instance in instances:
            if instance.id in foreign_ids:
                if not instance.is_alive or "karpenter.sh/nodeclaim" in instance.tags:
                    self.broke(2, f"the foreign instance {instance.id} was touched")
                continue
            if instance.provider_id not in owned:
                self._check_unowned(instance, instances)
            if instance.terminated_by == "controller":
                self._check_drained(instance)

    def _check_drained(self, instance):
        """A pod that came back after its eviction may end with the instance, if its budget can spare it."""
        at = instance.terminated_at
        running = {
            provider_id: [pod for pod, came, left in stays.values() if came < at < left]
            for provider_id, stays in self._stays.items()
        }
        for pod in running.pop(instance.provider_id, ()):
            name, app = pod["metadata"]["name"], app_of(pod)
            if not can_come_back(pod):
                self.broke(1, f"{instance.id} was terminated under {name}")
            budget = self.objects["PodDisruptionBudget"].get(f"default/{app}")
            elsewhere = sum(app_of(each) == app for pods in running.values() for each in pods)
            if (
                budget
                and self._ready_at.get(pod["metadata"]["uid"], at) < at - 2
                and elsewhere < budget["spec"]["minAvailable"]
            ):
                self.broke(4, f"{instance.id} was terminated under {name}, which its budget needed")

    def _check_unowned(self, instance, instances):
        """It is fine for an instance never to have had a claim only if a claim of its launch went without one."""
        siblings = [each for each in instances if each.client_token == instance.client_token]
        spare = sum(each.provider_id not in self._instance_of.values() for each in siblings)
        if spare > sum(name not in self._instance_of for name in self._tokens[instance.client_token]):
            self.broke(1, f"{instance.id} was launched for a claim that got another instance")

    def unsettled(self, instances, replicas, foreign_ids=()):
        """What still keeps the cluster from being at rest. `replicas` gives the wanted count by app."""
        pods, claims = self.objects["Pod"].copy(), self.objects["NodeClaim"].copy()
        nodes = {
            k: node for k, node in self.objects["Node"].copy().items() if not dig(node, "metadata", "labels", FOREIGN)
        }
        found = []
        alive = {each.provider_id for each in instances if each.is_alive and each.id not in foreign_ids}
        claimed = {dig(claim, "status", "providerID", default=name) for name, claim in claims.items()}
        joined = {node["spec"]["providerID"] for node in nodes.values()}
        if odd := (alive | claimed | joined) - (alive & claimed & joined):
            found.append(f"rule 1: not all of instance, claim and node: {odd}")
        found += [f"rule 5: {name} is still gated" for name, pod in pods.items() if has_our_gate(pod)]
        for app, wanted in replicas.items():
            its = [p for p in pods.values() if app_of(p) == app and not is_finished(p)]
            if not len(its) == sum(map(is_healthy, its)) == wanted:
                found.append(f"rule 5: {app} has {sum(map(is_healthy, its))} of {wanted} healthy, among {len(its)}")
        found += [
            f"rule 5: {name} is stuck being deleted" for name, each in (claims | nodes).items() if is_deleting(each)
        ]
        for name, node in nodes.items():
            annotations = dig(node, "metadata", "annotations", default={})
            if "rabbet.sh/hold" in annotations or (
                node["spec"].get("unschedulable") and USERS_CORDON not in annotations
            ):
                found.append(f"rule 5: {name} is still held")
            if any(
                taint["key"].startswith(("karpenter.sh/", "rabbet.sh/")) for taint in node["spec"].get("taints", ())
            ):
                found.append(f"rule 5: {name} is still tainted")
        return found
