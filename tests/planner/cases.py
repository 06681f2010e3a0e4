"""Random clusters that mix every constraint, by seed."""

import random

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.volumes import EBS_DRIVER
from rabbet.api.requirements import Requirement, Requirements
from rabbet.api.taints import Taint
from rabbet.planner.options import MinValuesPolicy, Options, PreferencePolicy
from rabbet.scheduling.snapshot import Snapshot
from rabbet.schema import aws_labels
from tests.builders import daemon_set, instance_type, pod, requirements
from tests.planner import builders as b

FAMILY = aws_labels.INSTANCE_PREFIX + "family"
APPS = ("web", "db", "cache", "batch", "api")
KEYS = (names.ZONE, names.ZONE, names.HOSTNAME, names.HOSTNAME, names.CAPACITY_TYPE, "rack", names.ARCH)
NODE_RULES = (
    *((names.ZONE, "In", "a", "b"), (names.ZONE, "NotIn", "a"), ("failure-domain.beta.kubernetes.io/zone", "In", "c")),
    *((names.ARCH, "In", "arm64"), (names.ARCH, "In", "amd64"), (names.CAPACITY_TYPE, "In", "on-demand")),
    *(("rack", "Gt", "1"), ("rack", "DoesNotExist"), ("team", "In", "x"), (FAMILY, "NotIn", "c5")),
    (names.HOSTNAME, "NotIn", "old-0"),
)


def random_case(seed):
    chance = random.Random(seed)
    types = _types(chance)
    bound = {}
    pending = [each for app in chance.sample(APPS, chance.randint(1, 5)) for each in _workload(chance, app, bound)]
    snapshot = Snapshot(
        pool_states=tuple(_pool_state(chance, f"pool-{index}", types) for index in range(chance.choice((1, 1, 2, 3)))),
        hosts=tuple(_host(chance, f"old-{index}") for index in range(chance.choice((0, 0, 1, 3, 5)))),
        pending=tuple(pending),
        daemon_sets=tuple(_daemon_set(chance, f"agent-{index}") for index in range(chance.randint(0, 2))),
        storage=b.storage({name: zone for name, zone in bound.items() if zone}, [n for n, z in bound.items() if not z]),
    )
    options = Options(
        node_fee=chance.choice((0, 0.005)),
        preference_policy=chance.choice((PreferencePolicy.RESPECT,) * 4 + (PreferencePolicy.IGNORE,)),
        min_values_policy=chance.choice(list(MinValuesPolicy)),
        improve=chance.random() < 0.2,
    )
    return snapshot, options


def _types(chance):
    types = []
    for family, gib, rate, arch in (("c5", 2, 0.04, "amd64"), ("m5", 4, 0.05, "amd64"), ("m6g", 4, 0.043, "arm64")):
        for cpu in (2, 4, 8):
            price = rate * cpu * chance.uniform(0.95, 1.05)
            each = instance_type(
                f"{family}.x{cpu}",
                f"{cpu * 1000 - 80}m",
                f"{cpu * gib * 900}Mi",
                price,
                pods=cpu * 4,
                zones=chance.choice(("abc", "abc", "abc", "ab", "bc")),
                spot=chance.choice((None, price * 0.4, price * 0.6)),
                labels={names.ARCH: arch},
                attach_limits={EBS_DRIVER: chance.choice((2, 3, 25))},
            )
            offerings = (replace(o, unavailable="no capacity") if chance.random() < 0.08 else o for o in each.offerings)
            types.append(replace(each, offerings=tuple(offerings)))
    types.append(instance_type("g5.x8", "7900m", "28Gi", 1.2, extra={"nvidia.com/gpu": 2}, is_special=True))
    return types


def _pool_state(chance, name, types):
    rules = [
        ("rack", "In", "1", "2", "3"),
        ("rack", "In", "1", "2"),
        ("team", "Exists"),
        *NODE_RULES[:2],
        *NODE_RULES[3:6],
    ]
    required = requirements(*chance.sample(rules, chance.randint(0, 3)))
    if chance.random() < 0.15:
        required &= Requirements([Requirement(FAMILY, is_open=True, min_values=chance.choice((2, 3)))])
    return b.pool_state(
        name,
        types,
        requirements=required,
        weight=chance.choice((0, 0, 10)),
        limits=chance.choice([{}] * 6 + [{"cpu": 16}, {"nodes": 3}, {"cpu": 40, "nodes": 6}]),
        taints=chance.choice([()] * 6 + [(Taint("team", "NoSchedule"),), (Taint("team", "PreferNoSchedule"),)]),
    )


def _host(chance, name):
    labels = {
        names.ARCH: "amd64",
        names.CAPACITY_TYPE: "on-demand",
        **chance.choice(({}, {"rack": "1"}, {"rack": "2"})),
    }
    pods = []
    for index in range(chance.randint(0, 3)):
        avoids = b.apart(b.term(chance.choice(KEYS), chance.choice(APPS))) if chance.random() < 0.1 else None
        app = {"app": chance.choice(APPS)}
        pods.append(pod(f"{name}-{index}", labels=app, cpu="500m", nodeName=name, affinity=avoids))
    each = b.host(name, zone=chance.choice("abc"), labels=labels, pods=pods, is_open=chance.random() < 0.85)
    taints = (Taint("team", "NoSchedule"),) if chance.random() < 0.1 else ()
    return replace(each, labels=names.with_legacy_labels(each.labels), taints=taints, attach_limits={EBS_DRIVER: 2})


def _daemon_set(chance, name):
    spec = chance.choice(({}, {}, {"nodeSelector": {names.ARCH: "arm64"}}, {"nodeSelector": {names.ZONE: "b"}}))
    if chance.random() < 0.2:
        return daemon_set(name, containers=b.with_port(9100), **spec)
    return daemon_set(name, cpu=chance.choice(("100m", "600m")), memory="200Mi", **spec)


def _workload(chance, app, claims):
    def sometimes(odds):
        return chance.random() < odds

    def topology():
        return chance.choice(KEYS), app if sometimes(0.7) else chance.choice(APPS)

    def node_term():
        return b.node_term(*chance.sample(NODE_RULES, chance.choice((1, 1, 2))))

    spec = {"cpu": chance.choice(("100m", "500m", "1", "1500m", "3")), "memory": chance.choice(("128Mi", "1Gi", "5Gi"))}
    spec["priority"] = chance.choice((0, 0, 0, 100))
    spec["requests"] = {"nvidia.com/gpu": 1} if sometimes(0.05) else None
    spec["tolerations"] = [{"key": "team", "operator": "Exists"}] if sometimes(0.4) else []
    if sometimes(0.08):
        spec["containers"] = b.with_port(chance.choice((80, 9100)))
    spreads = dict(topology() for _ in range(chance.choice((0, 0, 1, 1, 2))))
    spec["topologySpreadConstraints"] = [
        b.spread(key, selected, chance.choice((1, 1, 2)), **chance.choice(_SPREAD_FIELDS))
        for key, selected in spreads.items()
    ]
    affinity = spec["affinity"] = {}
    for odds, more in (
        (0.25, b.on_nodes(*(node_term() for _ in range(chance.randint(1, 2))))),
        (0.15, b.rather_on(node_term(), node_term())),
        (0.2, b.apart(b.term(*topology()))),
        (0.15, b.near(b.term(*topology()))),
        (0.15, b.rather("podAntiAffinity", b.term(*topology()), b.term(*topology()))),
        (0.1, b.rather("podAffinity", b.term(*topology()))),
    ):
        for kind, rules in more.items() if sometimes(odds) else ():
            affinity.setdefault(kind, {}).update(rules)
    has_volumes = sometimes(0.15)
    for index in range(chance.choice((1, 2, 3, 5, 8, 13))):
        name = f"{app}-{index}"
        if has_volumes:
            claims[name] = chance.choice(("a", "b", "c", ""))
        yield pod(name, owner=app, labels={"app": app}, volumes=b.mounting(name) if has_volumes else [], **spec)


_SPREAD_FIELDS = (
    *({}, {}, {}, {"minDomains": 3}, {"whenUnsatisfiable": "ScheduleAnyway"}),
    *({"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}),
)
