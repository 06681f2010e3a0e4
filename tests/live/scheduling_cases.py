"""Seeded random clusters that mix every scheduling constraint, as manifests that a real API server accepts."""

import random
from dataclasses import dataclass, field

import msgspec

from rabbet.api import names
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.core.volumes import EBS_DRIVER, Storage, decode_storage_class, decode_volume, decode_volume_claim
from rabbet.api.core.workloads import decode_daemon_set
from rabbet.api.taints import CORDONED, Taint
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.scheduling.filters import runs_on
from rabbet.scheduling.snapshot import NodePoolState, Snapshot, StateNode
from rabbet.schema import aws_labels
from tests.builders import instance_type, pool, requirements

GPU = "nvidia.com/gpu"
CPUS = aws_labels.INSTANCE_PREFIX + "cpu"
RACK, TEAM = "example.test/rack", "example.test/team"
ZONES = ("a", "b", "c")
OVERHEAD = {"cpu": "250m", "memory": "200Mi"}
PRIORITIES = {"low": -5, "high": 1000}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
DEDICATED = Taint("dedicated", "NoSchedule", "batch")

SHARED_OBJECTS = [
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "boxed"},
        "handler": "boxed",
        "overhead": {"podFixed": OVERHEAD},
    },
    *(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}
        for name, value in PRIORITIES.items()
    ),
]


def _type(name, cpus, gibibytes, price, *, pods, volumes, arch="amd64", **more):
    labels = {CPUS: str(cpus), names.ARCH: arch}
    size = (f"{cpus * 1000 - 80}m", f"{gibibytes * 900}Mi")
    limits = {EBS_DRIVER: volumes}
    return instance_type(name, *size, price, pods=pods, spot=price * 0.4, labels=labels, attach_limits=limits, **more)


TYPES = (
    _type("t3.small", 2, 2, 0.02, pods=4, volumes=1),
    _type("m5.large", 2, 8, 0.096, pods=8, volumes=2),
    _type("m6g.large", 2, 8, 0.077, pods=8, volumes=2, arch="arm64", zones="ab"),
    _type("c5.xlarge", 4, 8, 0.17, pods=12, volumes=2),
    _type("r5.xlarge", 4, 32, 0.252, pods=12, volumes=3, zones="bc"),
    _type("m5.2xlarge", 8, 32, 0.384, pods=20, volumes=3),
    _type("g4dn.xlarge", 4, 16, 0.526, pods=8, volumes=2, extra={GPU: 2}, is_special=True),
)


def decoded(decode, manifest):
    return decode(msgspec.json.encode(manifest))


@dataclass
class Case:
    """Every name in it starts with its prefix, so what an earlier case leaves behind cannot be mistaken for its own."""

    prefix: str
    pool_states: list = field(default_factory=list)
    namespaces: dict = field(default_factory=dict)
    storage: list = field(default_factory=list)
    daemon_sets: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    attach_limits: dict = field(default_factory=dict)
    running: list = field(default_factory=list)
    pending: list = field(default_factory=list)
    latecomers: list = field(default_factory=list)
    """One more replica of each workload, which the plan knows nothing of."""

    def snapshot(self):
        def by_key(kind, decode):
            values = (decoded(decode, each) for each in self.storage if each["kind"] == kind)
            return {value.meta.key: value for value in values}

        return Snapshot(
            tuple(self.pool_states),
            tuple(map(self._host, self.nodes)),
            tuple(decoded(decode_pod, each) for each in self.pending),
            tuple(decoded(decode_daemon_set, each) for each in self.daemon_sets),
            Storage(
                by_key("PersistentVolumeClaim", decode_volume_claim),
                by_key("PersistentVolume", decode_volume),
                by_key("StorageClass", decode_storage_class),
            ),
            self.namespaces,
        )

    def _host(self, manifest):
        node = decoded(decode_node, manifest)
        name = node.meta.name
        pods = tuple(decoded(decode_pod, each) for each in self.running if each["spec"]["nodeName"] == name)
        taints = (*node.taints, CORDONED) if node.is_cordoned else node.taints
        return StateNode(name, node.meta.labels, node.allocatable, taints, pods, self.attach_limits[name], node=node)

    def add_node(self, name, labels, kind, taints, is_cordoned=False):
        """With its DaemonSet pods, as there is no controller manager to make them."""
        labels, size = {**labels, names.HOSTNAME: name}, kind.allocatable.to_quantities()
        self.attach_limits[name] = kind.attach_limits
        self.nodes.append(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels},
                "spec": {"taints": msgspec.to_builtins(taints), "unschedulable": is_cordoned},
                "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
            }
        )
        for daemon_set in self.daemon_sets:
            if runs_on(decoded(decode_daemon_set, daemon_set), name, labels, taints):
                owner, template = daemon_set["metadata"]["name"], daemon_set["spec"]["template"]
                spec = {**template["spec"], "nodeName": name}
                labels_of_pod = template["metadata"]["labels"]
                self.running.append(_pod(f"{name}-{owner}", self.prefix, labels_of_pod, spec, "DaemonSet", owner))


def _pod(name, namespace, labels, spec, owner_kind, owner):
    reference = {"apiVersion": "apps/v1", "kind": owner_kind, "name": owner, "uid": owner, "controller": True}
    metadata = {"name": name, "namespace": namespace, "uid": name, "labels": labels, "ownerReferences": [reference]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


class _Maker:
    def __init__(self, seed, prefix):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.case = Case(prefix)
        self.apps = [f"{prefix}-app{index}" for index in range(self.random.randint(2, 4))]

    def chance(self, share):
        return self.random.random() < share

    def some(self, options):
        return self.random.sample(options, self.random.randint(1, len(options)))

    def make(self):
        case = self.case
        for name, tier in ((case.prefix, "front"), (f"{case.prefix}-b", "back")):
            case.namespaces[name] = {"kubernetes.io/metadata.name": name, "tier": tier}
        case.pool_states = [self.pool_state(index) for index in range(self.pick([1, 2, 2, 3]))]
        case.daemon_sets = [self.daemon_set(index) for index in range(self.pick([0, 0, 1, 1, 2]))]
        for index in range(self.pick([0, 0, 1, 2, 3])):
            self.existing_node(f"{case.prefix}-old{index}")
        for app in self.apps:
            self.workload(app)
        return case

    def pool_state(self, index):
        """The first pool is the general one, so that most pods have somewhere to go."""
        narrow = 0.5 if index else 0.15
        wanted = [(names.CAPACITY_TYPE, "In", *self.some([names.SPOT, names.ON_DEMAND]))]
        wanted += [(names.ZONE, "In", *self.some(ZONES))] * self.chance(narrow)
        wanted += [(names.ARCH, "In", "amd64")] * self.chance(narrow)
        wanted += [(CPUS, self.pick(["Gt", "Lt"]), "3")] * self.chance(narrow)
        wanted += [(RACK, "In", *self.some(["r1", "r2", "r3"]))] * self.chance(0.75)
        taint = self.pick([DEDICATED, Taint("dedicated", "NoExecute", "ml"), Taint("dedicated", "PreferNoSchedule")])
        return NodePoolState(
            pool(
                f"pool{index}",
                requirements=requirements(*wanted),
                labels={TEAM: self.pick(["red", "blue"])} if self.chance(0.7) else {},
                taints=(taint,) if index and self.chance(0.6) else (),
                startup_taints=(Taint("starting", "NoSchedule"),) if self.chance(0.2) else (),
                weight=self.pick([0, 0, 10]),
            ),
            TYPES,
            AWS_TRAITS,
        )

    def daemon_set(self, index):
        container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": self.pick(["50m", "400m"])}}}
        spec = {"containers": [container], "tolerations": [{"operator": "Exists"}] * self.chance(0.6)}
        if self.chance(0.3):
            container["ports"] = [{"containerPort": 80, "hostPort": (8080, 9100)[index]}]
        if self.chance(0.4):
            spec["nodeSelector"] = self.pick([{names.ARCH: "arm64"}, {names.ZONE: "a"}, {CPUS: "4"}, {RACK: "r1"}])
        template = {"metadata": {"labels": {"app": f"{self.case.prefix}-agent"}}, "spec": spec}
        return {"metadata": {"name": f"agent{index}", "namespace": self.case.prefix}, "spec": {"template": template}}

    def existing_node(self, name):
        kind = self.pick(TYPES)
        labels = {**kind.labels, **self.pick(kind.offerings).labels, RACK: self.pick(["r1", "r2"]), TEAM: "red"}
        labels = {key: value for key, value in labels.items() if self.chance(0.9)}
        taints = [DEDICATED] * self.chance(0.2)
        self.case.add_node(name, names.with_legacy_labels(labels), kind, taints, is_cordoned=self.chance(0.1))
        for index in range(self.pick([0, 1, 2])):
            app = self.pick(self.apps)
            spec = {"containers": [self.container("main")], "nodeName": name}
            if self.chance(0.25):
                spec["affinity"] = {"podAntiAffinity": {REQUIRED: [self.pod_term(self.pick(self.apps))]}}
            pod_labels = {"app": app, "revision": self.pick(["old", "new"])}
            namespace = self.pick([self.case.prefix, *self.case.namespaces])
            self.case.running.append(_pod(f"{name}-{index}", namespace, pod_labels, spec, "ReplicaSet", f"{app}-old"))

    def workload(self, app):
        namespace = self.pick([self.case.prefix, self.case.prefix, *self.case.namespaces])
        spec = self.sized_spec() | self.placement(app)
        add_volume = (
            self.pick([self.bound_volume, self.bound_volume, self.unbound_volume]) if self.chance(0.25) else None
        )
        is_shared = add_volume == self.bound_volume and self.chance(0.3)
        pods = []
        for index in range(self.pick([1, 2, 2, 3, 4, 5]) + 1):
            name, own = f"{app}-{index}", dict(spec)
            if add_volume:
                claim = app if is_shared else name
                own["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
                if not (is_shared and index):
                    add_volume(claim, namespace)
            pods.append(_pod(name, namespace, {"app": app, "revision": "new"}, own, "ReplicaSet", app))
        self.case.latecomers.append(pods.pop())
        self.case.pending += pods

    def container(self, name):
        amounts = {"cpu": self.pick(["100m", "250m", "0.5", "900m"]), "memory": self.pick(["128Mi", "0.5Gi", "2G"])}
        if self.chance(0.1):
            amounts["ephemeral-storage"] = self.pick(["1Gi", "8Gi"])
        given = self.pick([{"requests": amounts}] * 6 + [{"limits": amounts}, {}])
        return {"name": name, "image": "app", "resources": given}

    def sized_spec(self):
        main = self.container("main")
        spec = {"containers": [main, *[self.container("second")] * self.chance(0.2)]}
        if self.chance(0.25):
            policies = self.some([{}, {"restartPolicy": "Always"}, {}])
            spec["initContainers"] = [self.container(f"init{n}") | policy for n, policy in enumerate(policies)]
        elif self.chance(0.12):
            spec["resources"] = {self.pick(["requests", "limits"]): {"cpu": "1900m", "memory": "5Gi"}}
        if self.chance(0.08):
            main["resources"] = {**main["resources"], "limits": {**main["resources"].get("limits", {}), GPU: "1"}}
        if self.chance(0.1):
            spec |= {"runtimeClassName": "boxed", "overhead": OVERHEAD}
        if self.chance(0.15):
            port = {"containerPort": self.pick([8080, 8443]), "protocol": self.pick(["TCP", "TCP", "UDP"])}
            spec["hostNetwork"] = self.chance(0.3)
            address = self.pick(["", "127.0.0.1", "127.0.0.2"])
            main["ports"] = [
                port if spec["hostNetwork"] else {**port, "hostPort": port["containerPort"], "hostIP": address}
            ]
        if self.chance(0.15):
            name = self.pick(list(PRIORITIES))
            spec |= {"priorityClassName": name, "priority": PRIORITIES[name]}
        return spec

    def placement(self, app):
        spec, nodes, near, apart = {}, {}, {}, {}
        if self.chance(0.2):
            choices = [(names.ZONE, "b"), (RACK, "r2"), (TEAM, "red"), ("beta.kubernetes.io/arch", "arm64")]
            spec["nodeSelector"] = dict([self.pick(choices)])
        if self.chance(0.3):
            nodes[REQUIRED] = {"nodeSelectorTerms": [self.node_term() for _ in range(self.pick([1, 1, 2]))]}
        if self.chance(0.15):
            nodes[PREFERRED] = [{"weight": 10, "preference": self.node_term()}]
        if self.chance(0.4):
            given = [{"operator": "Exists"}, {"key": "dedicated", "operator": "Exists", "effect": "NoExecute"}]
            spec["tolerations"] = [self.pick([*given, {"key": "dedicated", "value": "batch"}])]
        if self.chance(0.45):
            keys = self.random.sample([names.ZONE, names.HOSTNAME, self.pick([RACK, names.CAPACITY_TYPE])], 2)
            spec["topologySpreadConstraints"] = [self.spread(app, key) for key in keys[: self.pick([1, 1, 2])]]
        for side, share in ((near, 0.18), (apart, 0.25)):
            if self.chance(share):
                side[REQUIRED] = [self.pod_term(self.pick([app, *self.apps])) for _ in range(self.pick([1, 1, 1, 2]))]
            if self.chance(0.1):
                side[PREFERRED] = [{"weight": 50, "podAffinityTerm": self.pod_term(self.pick(self.apps))}]
        sides = {"nodeAffinity": nodes, "podAffinity": near, "podAntiAffinity": apart}
        return spec | {"affinity": {name: side for name, side in sides.items() if side}}

    def node_term(self):
        if self.chance(0.05):
            return {
                "matchFields": [_expression("metadata.name", self.pick(["In", "NotIn"]), f"{self.case.prefix}-old0")]
            }
        options = [
            _expression(self.pick([names.ZONE, "failure-domain.beta.kubernetes.io/zone"]), "In", *self.some(ZONES)),
            _expression(names.ZONE, "NotIn", self.pick(ZONES)),
            _expression(names.INSTANCE_TYPE, "NotIn", "t3.small", "m6g.large"),
            _expression(names.CAPACITY_TYPE, "In", self.pick([names.SPOT, names.ON_DEMAND])),
            _expression(CPUS, self.pick(["Gt", "Lt"]), self.pick(["2", "4", "7"])),
            _expression(RACK, self.pick(["In", "NotIn"]), "r1", "r3"),
            _expression(self.pick([RACK, TEAM]), self.pick(["Exists", "DoesNotExist"])),
        ]
        return {"matchExpressions": self.random.sample(options, self.pick([1, 1, 2]))}

    def selector(self, app):
        if self.chance(0.75):
            return {"matchLabels": {"app": app}}
        return {"matchExpressions": [_expression("app", "In", *sorted({app, self.pick(self.apps)}))]}

    def spread(self, app, key):
        spread = {"topologyKey": key, "maxSkew": self.pick([1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule"}
        spread["labelSelector"] = self.selector(app if self.chance(0.9) else self.pick(self.apps))
        if self.chance(0.2):
            spread["whenUnsatisfiable"] = "ScheduleAnyway"
        elif self.chance(0.25):
            spread["minDomains"] = self.pick([2, 3, 4])
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self.chance(0.4):
                spread[policy] = self.pick(["Honor", "Ignore"])
        return spread | ({"matchLabelKeys": ["revision"]} if self.chance(0.25) else {})

    def pod_term(self, app):
        key = self.pick([names.HOSTNAME, names.HOSTNAME, names.ZONE, names.ZONE, RACK])
        scopes = [{"namespaces": self.some(list(self.case.namespaces))}, {"namespaceSelector": {}}]
        scopes += [{"namespaceSelector": {"matchLabels": {"tier": self.pick(["front", "back"])}}}, {}, {}, {}]
        keyed = self.pick([{"matchLabelKeys": ["revision"]}, {"mismatchLabelKeys": ["revision"]}, *[{}] * 8])
        return {"topologyKey": key, "labelSelector": self.selector(app), **self.pick(scopes), **keyed}

    def claim(self, name, namespace, annotations, **spec):
        metadata = {"name": name, "namespace": namespace, "annotations": annotations}
        spec["resources"] = {"requests": {"storage": "1Gi"}}
        self.case.storage.append(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
        )

    def bound_volume(self, name, namespace):
        # Not ReadWriteOnce: the filters keep such a volume to one node, and the scheduler leaves that to attaching.
        modes = [self.pick(["ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod"])]
        key = self.pick([names.ZONE, "topology.ebs.csi.aws.com/zone"])
        terms = [{"matchExpressions": [_expression(key, "In", self.pick(ZONES))]}]
        spec = {
            "accessModes": modes,
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": EBS_DRIVER, "volumeHandle": name},
        }
        spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if self.chance(0.7) else {}
        self.case.storage.append(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
        )
        self.claim(name, namespace, {"pv.kubernetes.io/bind-completed": "yes"}, accessModes=modes, volumeName=name)

    def unbound_volume(self, name, namespace):
        storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
        storage_class |= {
            "provisioner": EBS_DRIVER,
            "volumeBindingMode": self.pick(["WaitForFirstConsumer"] * 9 + ["Immediate"]),
        }
        if self.chance(0.6):
            zones = {"key": names.ZONE, "values": self.some(ZONES)}
            storage_class["allowedTopologies"] = [{"matchLabelExpressions": [zones]}]
        self.case.storage.append(storage_class)
        self.claim(name, namespace, {}, accessModes=["ReadWriteOnce"], storageClassName=name)


def make_case(seed, prefix="case"):
    return _Maker(seed, f"{prefix}{seed}").make()
