"""Made-up clusters at the bundled price estimates, built from a few real nodes' worth of decoding."""

import dataclasses
import random
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.workloads import decode_disruption_budget
from rabbet.cloud.aws.instance_types.saved_offerings import read_offerings
from rabbet.disruption.savings import SECTION, PoolSavings, Savings
from rabbet.state.config_map import SavedState
from testkit.manifests import node_pool, pod_budget
from tests.builders import NOW, pod
from tests.reports.views import CONSOLIDATING, machine, view

GPU = "nvidia.com/gpu"
PROTECTED = {names.DO_NOT_DISRUPT: "true"}
TEAMS = ["checkout", "search", "payments", "catalog", "analytics", "messaging", "identity", "media"]


def pool(name="default", **keywords):
    return node_pool(name, **{"disruption": CONSOLIDATING, **keywords})


def machine_of(name, pool_name, kind, capacity_type="on-demand", **allocatable):
    node, claim = machine(name)
    labels = {names.NODE_POOL: pool_name, names.INSTANCE_TYPE: kind, names.CAPACITY_TYPE: capacity_type}
    node["metadata"]["labels"] |= labels
    claim["metadata"]["labels"] |= labels
    node["status"]["allocatable"] |= allocatable
    return node, claim


def apart(app):
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def budget(app, **spec):
    return decode_disruption_budget(msgspec.json.encode(pod_budget(app, **spec)))


def company(nodes, pods_a_node=6):
    """Three NodePools, with GPUs, spot, a protected job and an anti-affinity, after six weeks of Rabbet."""
    rng, machines, pods = random.Random(1), [], []

    def template(app, namespace, cpu, memory, **more):
        return pod(owner=f"StatefulSet/{app}", namespace=namespace, labels={"app": app}, cpu=cpu, memory=memory, **more)

    shapes = [("250m", "1Gi"), ("500m", "1Gi"), ("500m", "2Gi"), ("1", "2Gi"), ("1250m", "4Gi")]
    apps = [template(app, team, *rng.choice(shapes)) for team in TEAMS for app in ("api", "web", "worker")]
    train = template("train", "research", "3", "12Gi", requests={GPU: 1})
    export = template("export", "analytics", "500m", "1Gi", annotations=PROTECTED)
    cache = template("cache", "search", "250m", "1Gi", affinity=apart("cache"))
    for index in range(nodes):
        name = f"node-{index:04}"
        if index % 20 == 7:
            machines.append(machine_of(name, "gpu", "g5.2xlarge", **{GPU: "1"}))
            own = [train] * (index % 60 != 7)
        else:
            is_spot = index % 4 == 1
            machines.append(
                machine_of(name, *(("batch", "m5.2xlarge", "spot") if is_spot else ("general", "m5.2xlarge")))
            )
            own = rng.choices(apps, range(len(apps), 0, -1), k=rng.randint(pods_a_node // 2 + 1, pods_a_node + 3))
            own = [export] if index % 25 == 2 else [cache] if index % 10 == 4 else own
        for slot, each in enumerate(own):
            meta = replace(each.meta, name=f"{name}-{slot}", uid=f"{name}-{slot}")
            pods.append(
                replace(each, meta=meta, node_name=name, phase="Running", is_ready=True, is_unschedulable=False)
            )
    pools = [
        pool("general"),
        pool("batch", capacity_types=["spot"], template={"taints": [{"key": "batch", "effect": "NoSchedule"}]}),
        pool("gpu", types=["g5.2xlarge"]),
    ]
    tolerating = pod(tolerations=[{"operator": "Exists"}], nodeSelector={names.NODE_POOL: "batch"}).constraints
    on_spot = {
        node["metadata"]["name"] for node, _ in machines if node["metadata"]["labels"][names.NODE_POOL] == "batch"
    }
    pods = [
        replace(each, constraints=replace(tolerating, requests=each.constraints.requests))
        if each.node_name in on_spot
        else each
        for each in pods
    ]
    saved = PoolSavings(nodes * 21.0, nodes * 55.0, nodes * 0.057, ((NOW + timedelta(days=9), nodes * 0.02),))
    state = {SECTION: msgspec.Raw(msgspec.json.encode(Savings(NOW - timedelta(days=42), NOW, {"general": saved})))}
    return dataclasses.replace(
        view(pods, machines, pools, leader="Rabbet"),
        offerings=read_offerings(None, "ap-northeast-2", None),
        saved_state=SavedState(NOW, state),
    )
