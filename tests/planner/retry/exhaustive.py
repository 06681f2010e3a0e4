"""Small random clusters, and an exhaustive search for them that shares no code with the planner or the filters.

The search tries every set of nodes that the limits allow, every node for every pod, and every order of binding.
"""

import random
from collections import Counter
from itertools import combinations_with_replacement
from typing import NamedTuple

from rabbet.api import names
from rabbet.api.core.volumes import EBS_DRIVER
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import instance_type, pod
from tests.planner import builders as b

ZONE, HOST = names.ZONE, names.HOSTNAME
ZONES = "abc"
ATTACH_LIMIT = 2


class Pool(NamedTuple):
    name: str
    sizes: tuple
    """In CPUs."""
    zones: str
    limits: dict
    weight: int


class Node(NamedTuple):
    pool: str
    cpu: int
    zone: str


class Replica(NamedTuple):
    """A pod. Each of its three topology constraints is None, or a topology key and the app that it selects."""

    app: str
    cpu: int
    zones: str
    pool: str
    volume_zone: str | None
    """Empty for a volume that has yet to be made, None for no volume."""
    spread: tuple | None
    min_domains: int
    near: tuple | None
    apart: tuple | None
    priority: int
    preference: dict


class Cluster(NamedTuple):
    pools: list
    nodes: list
    running: list
    """Pods, each with the index of its node."""
    pending: list


def random_cluster(seed):
    chance = random.Random(seed)
    limits = ({"cpu": 4}, {"cpu": 6}, {"cpu": 8}, {"nodes": 1}, {"nodes": 2}, {"nodes": 3}, {"cpu": 8, "nodes": 3})
    pools = [
        Pool(
            name,
            chance.choice(((2, 4), (2, 4), (2,), (2, 8), (4,))),
            chance.choice((ZONES, ZONES, "ab", "c")),
            chance.choice(limits + ({},) * (name == "rest")),
            chance.choice((0, 50)),
        )
        for name in ("main", "rest")[: chance.randint(1, 2)]
    ]
    nodes = [Node("", chance.choice((2, 4)), chance.choice(ZONES)) for _ in range(chance.choice((0, 0, 1, 2)))]
    apps = ("web", "db", "cache", "api")[: chance.randint(2, 4)]
    pending = [each for app in apps for each in _workload(chance, app, apps, pools)][:7]
    running = [
        (Replica(chance.choice(apps), 1, ZONES, "", None, None, 1, None, None, 0, {}), index)
        for index in range(len(nodes))
        if chance.random() < 0.5
    ]
    return Cluster(pools, nodes, running, pending)


def _workload(chance, app, apps, pools):
    def sometimes(odds, value, otherwise=None):
        return value if chance.random() < odds else otherwise

    def topology(own_odds):
        return chance.choice((ZONE, HOST)), sometimes(own_odds, app, chance.choice(apps))

    preferences = (
        b.rather_on(b.node_term((names.INSTANCE_TYPE, "In", "m.x2"))),
        b.rather_on(b.node_term((ZONE, "In", chance.choice(ZONES)))),
        b.rather("podAntiAffinity", b.term(*topology(0.7))),
        b.rather("podAffinity", b.term(*topology(0))),
    )
    replica = Replica(
        app,
        cpu=chance.choice((1, 1, 1, 2, 3)),
        zones=sometimes(0.25, chance.choice(("a", "c", "ab", "bc")), ZONES),
        pool=sometimes(0.2, chance.choice(pools).name, ""),
        volume_zone=None,
        spread=sometimes(0.3, topology(0.9)),
        min_domains=chance.choice((1, 1, 2, 3)),
        near=sometimes(0.25, topology(0.1)),
        apart=sometimes(0.3, topology(0.6)),
        priority=sometimes(0.15, 100, 0),
        preference=sometimes(0.3, chance.choice(preferences), {}),
    )
    has_volumes = chance.random() < 0.3
    for _ in range(chance.randint(1, 3)):
        yield replica._replace(volume_zone=chance.choice((*ZONES, "", ""))) if has_volumes else replica


def snapshot_of(cluster):
    def types(pool):
        shared = {"zones": pool.zones, "attach_limits": {EBS_DRIVER: ATTACH_LIMIT}}
        return [instance_type(f"m.x{cpu}", str(cpu), "64Gi", 0.048 * cpu, **shared) for cpu in pool.sizes]

    hosts = [
        b.host(
            f"old-{index}",
            zone=node.zone,
            cpu=str(node.cpu),
            labels={"topology.ebs.csi.aws.com/zone": node.zone},
            pods=[_pod(f"running-{at}", each, nodeName=f"old-{at}") for each, at in cluster.running if at == index],
            attach_limits={EBS_DRIVER: ATTACH_LIMIT},
        )
        for index, node in enumerate(cluster.nodes)
    ]
    pending = {f"{each.app}-{index}": each for index, each in enumerate(cluster.pending)}
    return Snapshot(
        tuple(b.pool_state(each.name, types(each), limits=each.limits, weight=each.weight) for each in cluster.pools),
        tuple(hosts),
        tuple(_pod(name, each) for name, each in pending.items()),
        storage=b.storage(
            {name: each.volume_zone for name, each in pending.items() if each.volume_zone},
            [name for name, each in pending.items() if each.volume_zone == ""],
        ),
    )


def _pod(name, replica, **spec):
    affinity = {}
    for part in (
        b.on_nodes(b.node_term((ZONE, "In", *replica.zones))) if replica.zones != ZONES else {},
        b.near(b.term(*replica.near)) if replica.near else {},
        b.apart(b.term(*replica.apart)) if replica.apart else {},
        replica.preference,
    ):
        for kind, rules in part.items():
            affinity.setdefault(kind, {}).update(rules)
    spreads = [b.spread(*replica.spread, minDomains=replica.min_domains)] if replica.spread else []
    return pod(
        name,
        owner=replica.app,
        labels={"app": replica.app},
        cpu=str(replica.cpu),
        priority=replica.priority,
        affinity=affinity,
        nodeSelector={names.NODE_POOL: replica.pool} if replica.pool else {},
        topologySpreadConstraints=spreads,
        volumes=[] if replica.volume_zone is None else b.mounting(name),
        **spec,
    )


def can_place_all(cluster):
    """Whether some new nodes, none of them left empty, let kube-scheduler bind every pod in some order."""
    kinds = [Node(pool.name, cpu, zone) for pool in cluster.pools for cpu in _sizes(pool) for zone in pool.zones]
    kinds = [node for node in kinds if any(_suits(each, node) for each in cluster.pending)]
    apps = {each.app for each, _ in cluster.running}
    for _ in cluster.pending:
        apps |= {each.app for each in cluster.pending if not each.near or each.near[1] in (each.app, *apps)}
    if any(each.app not in apps for each in cluster.pending):
        return False
    for count in range(len(cluster.pending) + 1):
        launches = [each for each in combinations_with_replacement(kinds, count) if _within_limits(cluster, each)]
        if not launches:
            return False
        fleets = ([*cluster.nodes, *each] for each in launches)
        if any(_may_do(cluster, nodes) and _can_assign(cluster, nodes, []) for nodes in fleets):
            return True
    return False


def _may_do(cluster, nodes):
    """A quick test that rules out most sets of nodes."""
    needed = sum(each.cpu for each in cluster.pending) + len(cluster.running)
    return needed <= sum(node.cpu for node in nodes) and all(
        any(_suits(each, node) for node in nodes) for each in cluster.pending
    )


def _sizes(pool):
    """Where CPUs are not limited, the largest node is as good as any."""
    return pool.sizes if "cpu" in pool.limits else pool.sizes[-1:]


def _within_limits(cluster, launched):
    return all(
        sum(1 if name == "nodes" else node.cpu for node in launched if node.pool == pool.name) <= limit
        for pool in cluster.pools
        for name, limit in pool.limits.items()
    )


def _is_selected(replica, node):
    return node.zone in replica.zones and replica.pool in ("", node.pool)


def _suits(replica, node):
    return _is_selected(replica, node) and replica.volume_zone in (None, "", node.zone) and replica.cpu <= node.cpu


def _domain(nodes, at, key):
    return nodes[at].zone if key == ZONE else at


def _can_assign(cluster, nodes, placed):
    empty = set(range(len(cluster.nodes), len(nodes))) - {at for _, at in placed}
    if len(empty) > len(cluster.pending) - len(placed):
        return False
    if len(placed) == len(cluster.pending):
        return _can_bind(nodes, cluster.running, placed)
    replica = cluster.pending[len(placed)]
    return any(
        _can_assign(cluster, nodes, [*placed, (replica, at)])
        for at in range(len(nodes))
        if not (at in empty and at - 1 in empty and nodes[at] == nodes[at - 1])
        if _fits(replica, at, nodes, cluster.running + placed)
    )


def _fits(replica, at, nodes, placed):
    here = [replica, *(other for other, there in placed if there == at)]
    if not _suits(replica, nodes[at]) or sum(each.cpu for each in here) > nodes[at].cpu:
        return False
    return sum(each.volume_zone is not None for each in here) <= ATTACH_LIMIT and not any(
        one.apart[1] == two.app and _domain(nodes, at, one.apart[0]) == _domain(nodes, there, one.apart[0])
        for other, there in placed
        for one, two in ((replica, other), (other, replica))
        if one.apart
    )


def _can_bind(nodes, running, placed):
    bound = {frozenset()}
    for _ in placed:
        bound = {
            done | {index}
            for done in bound
            for index, (replica, at) in enumerate(placed)
            if index not in done and _may_bind(replica, at, nodes, running + [placed[each] for each in done])
        }
    return bool(bound)


def _may_bind(replica, at, nodes, bound):
    if replica.near:
        key, app = replica.near
        domains = {_domain(nodes, there, key) for other, there in bound if other.app == app}
        if _domain(nodes, at, key) not in domains and (domains or app != replica.app):
            return False
    if replica.spread:
        key, app = replica.spread
        eligible = [index for index, node in enumerate(nodes) if _is_selected(replica, node)]
        counts = Counter(_domain(nodes, there, key) for other, there in bound if other.app == app and there in eligible)
        domains = {_domain(nodes, index, key) for index in eligible}
        fewest = min(counts[each] for each in domains) if len(domains) >= replica.min_domains else 0
        return counts[_domain(nodes, at, key)] + (app == replica.app) - fewest <= 1
    return True
