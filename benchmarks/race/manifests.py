"""The manifests that both sides are given."""

from benchmarks.race.scenarios import START_SECONDS, STOP_SECONDS
from rabbet.api.names import HOSTNAME, ZONE
from testkit.driver import daemon_set, deployment
from testkit.manifest_builders import ARCH, CAPACITY_TYPE, INSTANCE, REQUIREMENTS, pool, requirement


def general_pool(edits=None):
    """On-demand amd64 c, m and r from generation 5, up to 32 vCPU, with default disruption settings."""
    requirements = [
        requirement(CAPACITY_TYPE, "In", "on-demand"),
        requirement(ARCH, "In", "amd64"),
        requirement(f"{INSTANCE}category", "In", "c", "m", "r"),
        requirement(f"{INSTANCE}generation", "Gt", "4"),
        requirement(f"{INSTANCE}cpu", "Lt", "33"),
    ]
    return pool({REQUIREMENTS: requirements, **(edits or {})})


def daemon_sets():
    sizes = {"network": "100m", "proxy": "50m", "logs": "50m"}
    return [
        daemon_set(name, cpu=cpu, memory="100Mi", tolerations=[{"operator": "Exists"}]) for name, cpu in sizes.items()
    ]


def workload(service, replicas=None, revision=0, start_seconds=START_SECONDS):
    own, spec = {"labelSelector": {"matchLabels": {"app": service.name}}}, {}
    if service.spreads_over_zones:
        spread = {**own, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread]
    if service.one_per_node:
        terms = [{**own, "topologyKey": HOSTNAME}]
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    annotations = {
        "sandbox.rabbet.sh/start-seconds": str(start_seconds),
        "sandbox.rabbet.sh/shutdown-seconds": str(STOP_SECONDS),
        "example.test/revision": str(revision),
    }
    sizes = {"cpu": f"{service.cpu_millis}m", "memory": f"{service.memory_mib}Mi"}
    return deployment(service.name, replicas or service.replicas, annotations=annotations, **sizes, **spec)
