"""What can go wrong. Each fault strikes at once, and leaves word of how and when it is mended."""

import time
from contextlib import suppress
from functools import partial

from botocore.exceptions import BotoCoreError, ClientError

from rabbet.kube.client import ApiError
from rabbet.sandbox.ec2.control import ControlError
from rabbet.sandbox.ec2.faults import KINDS, PICKS, RESOURCES, Fault
from testkit.capacity_reservations import reserve
from testkit.manifests import ZONES
from tests.chaos import bystanders, capacity, unusual_pods, world
from tests.chaos.objects import FOREIGN, USERS_CORDON, dig, is_deleting
from tests.chaos.watcher import IN_FLIGHT_SECONDS

LEASE_SECONDS = 5
LEASES = {"provisioner": "karpenter-leader-election", "extender": "rabbet-binder"}
PROGRAMS = [name + suffix for name in ("provisioner", "extender", "webhook") for suffix in ("", "-2")]
ACTIONS = ["CreateFleet", "TerminateInstances", "DescribeInstances", "CreateLaunchTemplate", "ReceiveMessage", None]


class Faults:
    def __init__(self, cluster, random, watcher, history, relays, foreign_ids, replicas):
        self.cluster, self.random, self.watcher, self.history = cluster, random, watcher, history
        self.relays, self.foreign_ids, self.replicas = relays, foreign_ids, replicas
        self.processes = cluster.sandbox.processes
        self._mends = []
        self._busy = set()
        self._edits = self._visits = 0
        self._revisions = dict.fromkeys(replicas, 0)

    def strike(self, fault=None):
        """One fault, described; or None if the one that was drawn had nothing to strike."""
        weights = {
            self.kill: 5,
            self.kill_leader: 3,
            self.freeze_leader: 2,
            self.restart_api_server: 1,
            self.compact: 1,
            self.cut_watches: 2,
            self.lag_watch: 3,
            self.upset_ec2: 12,
            self.end_instance: 2,
            self.cordon: 1,
            self.edit: 2,
            self.delete_pool: 1,
            self.delete_class: 0.5,
            self.delete_node: 1,
            self.outage: 1,
            self.unusual_pods: 2,
            self.passing_reservation: 3,
            self.scale_static_pool: 3,
            self.starve_gang: 3,
        }
        with suppress(ApiError, ControlError):
            return (fault or self.random.choices(list(weights), weights.values())[0])()

    def stir(self):
        """What users do all day: scale a workload, or roll it."""
        app = self.random.choice(list(self.replicas))
        is_rollout = self.random.random() < 0.25
        count = self.replicas[app] if is_rollout else self.random.choice(world.REPLICAS[app])
        self.replicas[app], self._revisions[app] = count, self._revisions[app] + is_rollout
        self._mend_in(0, lambda: self.cluster.apply(world.workload(app, self.replicas[app], self._revisions[app])))

    def mend(self, everything=False):
        """Says whether all is mended. A mend that the API server does not take is tried again."""
        for entry in sorted(self._mends, key=lambda entry: entry[0]):
            due, mend, subject = entry
            with suppress(ApiError):
                if (everything or time.monotonic() >= due) and mend() is not False:
                    self._mends.remove(entry)
                    self._busy.discard(subject)
        for name in PROGRAMS:
            if name not in self._busy and not self.processes.pid(name):
                self.watcher.broke(5, f"{name} exited by itself:\n{self.processes.log_tail(name)}")
                self._start(name)
        return not self._mends

    def _mend_in(self, seconds, mend, subject=None):
        self._mends.append((time.monotonic() + seconds, mend, subject))
        self._busy.add(subject)

    def _mend_after(self, seconds, mend):
        """No sooner, even when everything is to be mended."""
        due = time.monotonic() + seconds
        self._mend_in(seconds, lambda: time.monotonic() >= due and mend())

    def _start(self, name):
        self.processes.start(name, self.processes.command(name))

    def _leader(self, program):
        lease = self.cluster.get("Lease", LEASES[program], "kube-system")
        holder = dig(lease, "spec", "holderIdentity")
        return next((n for n in (program, f"{program}-2") if holder and holder in self.cluster.log(n)), None)

    def _node(self):
        nodes = self.watcher.objects["Node"].copy()
        names = sorted(name for name, node in nodes.items() if not dig(node, "metadata", "labels", FOREIGN))
        return self.random.choice(names) if names else None

    def kill(self, name=None, seconds=(0, 6)):
        name = name or self.random.choice(PROGRAMS)
        if name in self._busy:
            return None
        self.processes.kill(name)
        self._mend_in(self.random.uniform(*seconds), lambda: self._start(name), name)
        return f"kill {name}"

    def kill_leader(self):
        leader = self._leader(self.random.choice(list(LEASES)))
        return leader and self.kill(leader)

    def outage(self):
        program = self.random.choice(["provisioner", "extender", "webhook"])
        killed = [self.kill(program + suffix, (20, 40)) for suffix in ("", "-2")]
        return any(killed) and f"outage of the {program}"

    def karpenter_returns(self):
        """It stays long enough for every program to hear of it, and then goes in one of the two usual ways."""
        leave = partial(self.cluster.apply, bystanders.karpenter(0))
        if self.random.random() < 0.5:
            leave = partial(self.cluster.delete, "Deployment", "karpenter", "karpenter")

        def arrive():
            self.cluster.apply(bystanders.karpenter(2))
            # Changes that Rabbet would act on if it led.
            self._mend_after(IN_FLIGHT_SECONDS, lambda: [self.stir(), self.edit()])
            self._mend_after(IN_FLIGHT_SECONDS + 6, leave)

        self._mend_in(0, arrive)
        return "karpenter returns"

    def unusual_pods(self):
        """Puts them on one node, which is then deleted or made to drift."""
        name = self._node()
        node = name and self.cluster.get("Node", name)
        if not node:
            return None
        self._visits += 1
        manifests = unusual_pods.on_node(node, self._visits)
        names = [(each["kind"], each["metadata"]["name"]) for each in manifests]
        self._mend_in(self.random.uniform(15, 25), lambda: [self.cluster.delete(*each) for each in names])
        self.cluster.apply(manifests)
        self._mend_in(1, lambda: self.cluster.delete(*names[-1]))
        self._mend_in(2, self.random.choice([self.edit, lambda: self.cluster.delete("Node", name)]))
        return f"unusual pods on {name}"

    def passing_reservation(self):
        ec2, random = self.cluster.aws("ec2"), self.random
        wanted = (random.choice(world.TYPES[:3]), random.randint(1, 3), random.choice(ZONES))
        with suppress(BotoCoreError, ClientError):
            made = reserve(ec2, *wanted)
            self._mend_in(random.uniform(10, 30), lambda: ec2.cancel_capacity_reservation(CapacityReservationId=made))
            return f"reserve {wanted} for a while"

    def scale_static_pool(self):
        self.cluster.apply(capacity.static_pool(replicas := self.random.randint(0, 3)))
        return f"scale the static pool to {replicas}"

    def starve_gang(self):
        """It starts afresh while one zone has capacity for only part of it."""
        self._revisions[capacity.GANG] += 1

        def scale(count):
            self.replicas[capacity.GANG] = count
            self.cluster.apply(world.workload(capacity.GANG, count, self._revisions[capacity.GANG]))

        self._mend_in(0, partial(scale, 0))
        self._mend_after(8, partial(scale, capacity.GANG_SIZE))
        active = self.cluster.ec2.inject(Fault("no-capacity", zone=ZONES[0], instance_type="m5.large", limit=2))
        self._mend_after(16, lambda: self.cluster.ec2.clear(active.id))
        return "starve the gang"

    def restart_api_server(self):
        return self.kill("kube-apiserver", (0, 2))

    def freeze_leader(self):
        leader = self._leader(self.random.choice(list(LEASES)))
        if leader is None or leader in self._busy:
            return None

        def thaw():
            if leader.startswith("extender"):
                self.watcher.thawed_at = time.time()
            self.cluster.resume(leader)

        self.cluster.freeze(leader)
        self._mend_in(LEASE_SECONDS + self.random.uniform(2, 5), thaw, leader)
        return f"freeze {leader}"

    def compact(self):
        self.history.compact()
        for relay in self.relays.values():
            relay.cut_watches()
        return "compact etcd"

    def cut_watches(self):
        program = self.random.choice(list(self.relays))
        self.relays[program].cut_watches()
        return f"cut the watches of the {program}"

    def lag_watch(self):
        program, plural = self.random.choice(list(self.relays)), self.random.choice(["pods", "nodes", "nodeclaims"])
        lag = self.relays[program].lag
        lag[plural] = self.random.uniform(1, 6)
        self._mend_in(self.random.uniform(4, 10), lambda: lag.update({plural: 0}))
        return f"lag the {plural} of the {program} by {lag[plural]:.1f} s"

    def upset_ec2(self):
        random, kind = self.random, self.random.choice(list(KINDS))
        choices = {
            "action": random.choice(ACTIONS),
            "zone": random.choice([*ZONES, None]),
            "capacity_type": random.choice(["spot", "on-demand", None]),
            "limit": random.randint(0, 4),
            "times": random.randint(1, 3),
            "seconds": random.randint(2, 8),
            "pick": random.choice(PICKS),
            "resource": random.choice(RESOURCES),
        }
        if kind == "fleet-error":
            choices["code"] = random.choice(["RequestLimitExceeded", "UnfulfillableCapacity", "InternalError", "Novel"])
        if kind in ("denied-launch", "denied-parameter", "deleted-subnet", "deregistered-image"):
            choices |= {"action": None, "image": "*x86_64*" if kind == "deregistered-image" else None}
            choices |= {"instance_type": random.choice(world.TYPES), "zone": random.choice(ZONES)}
        if kind in ("not-ready", "unreachable", "spot-notice", "status-check", "scheduled-event"):
            choices |= {"instance": self._node(), "zone": None, "capacity_type": None}
        fault = Fault(kind, **{name: value for name, value in choices.items() if name in KINDS[kind].fields})
        active = self.cluster.ec2.inject(fault)
        self._mend_in(random.uniform(4, 12), lambda: self.cluster.ec2.clear(active.id))
        return f"{kind} {fault.settings()}"

    def end_instance(self):
        ours = [each.id for each in self.cluster.instances() if each.id not in self.foreign_ids]
        if not ours:
            return None
        self.cluster.ec2.terminate(victim := self.random.choice(ours), notify=self.random.random() < 0.5)
        return f"terminate {victim}"

    def cordon(self):
        name = self._node()
        node = name and self.cluster.get("Node", name)
        # A cordon during a hold cannot be told from the hold, as the docs say.
        if not node or node["spec"].get("unschedulable") or "karpenter.sh/registered" not in node["metadata"]["labels"]:
            return None

        def uncordon():
            if self.cluster.get("Node", name):
                patch = {"metadata": {"annotations": {USERS_CORDON: None}}, "spec": {"unschedulable": None}}
                self.cluster.patch("Node", name, patch)

        self._mend_in(self.random.uniform(10, 30), uncordon)
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {USERS_CORDON: "true"}}
        self.cluster.patch("Node", name, {"metadata": metadata, "spec": {"unschedulable": True}})
        return f"cordon {name}"

    def edit(self):
        self._edits += 1
        name, make = self.random.choice(["general", "batch"]), self.random.choice([world.pool, world.its_class])
        manifest = make(name, self._edits)
        self.cluster.apply(manifest)
        return f"edit {manifest['kind']} {name}"

    def _delete_and_restore(self, manifest):
        kind, name = manifest["kind"], manifest["metadata"]["name"]

        def restore():
            stored = self.cluster.get(kind, name)
            if stored and is_deleting(stored):
                return False
            return self.cluster.apply(manifest)

        self._mend_in(self.random.uniform(2, 8), restore)
        self.cluster.delete(kind, name)
        return f"delete {kind} {name}"

    def delete_pool(self):
        return self._delete_and_restore(world.pool(self.random.choice(["general", "batch"]), self._edits))

    def delete_class(self):
        # A class goes only when its nodes have, so its pool must go too.
        self._delete_and_restore(world.pool("batch", self._edits))
        return self._delete_and_restore(world.its_class("batch", self._edits))

    def delete_node(self):
        name = self._node()
        if name:
            self.cluster.delete("Node", name)
        return name and f"delete node {name}"
