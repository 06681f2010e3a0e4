"""A static NodePool, a CapacityBuffer, a gang and capacity reservations, and what must be true of them at rest."""

from testkit.driver import deployment
from testkit.manifests import capacity_buffer, node_pool
from tests.chaos.objects import POOL, amount, app_of, dig, is_healthy, requests

GATES = {"FEATURE_GATES": "StaticCapacity=true,CapacityBuffer=true"}
GANG, GANG_SIZE, BUFFERED = "train", 3, 2
ZONE, RESERVATION_ID = "topology.kubernetes.io/zone", "karpenter.k8s.aws/capacity-reservation-id"
_FOR_THE_GANG = {"key": GANG, "effect": "NoSchedule"}


def _pool(name, **spec):
    made = node_pool(
        name, types=["m5.large"], disruption={"consolidateAfter": "1s", "budgets": [{"nodes": "2"}]}, **spec
    )
    made["spec"]["template"]["spec"]["nodeClassRef"]["name"] = "general"
    return made


def static_pool(replicas):
    return _pool("static", replicas=replicas, limits={"nodes": "4"})


def gang(replicas, annotations):
    """Each pod fills a node of a pool that no other pod can use."""
    there = {"nodeSelector": {POOL: GANG}, "tolerations": [_FOR_THE_GANG]}
    annotations = {**annotations, "rabbet.sh/gang": f"{GANG}:{GANG_SIZE}"}
    return deployment(GANG, replicas, cpu="1500m", annotations=annotations, **there)


def lasting():
    return [
        static_pool(1),
        _pool(GANG, template={"taints": [_FOR_THE_GANG]}),
        capacity_buffer("web", replicas=BUFFERED),
    ]


def unsettled(objects, active_reservations):
    """`objects` are the watcher's. `active_reservations` gives each one's count by its id."""
    nodes, pods = objects["Node"].copy(), list(objects["Pod"].copy().values())
    labels = [claim["metadata"]["labels"] for claim in objects["NodeClaim"].copy().values()]
    found = []
    wanted = dig(objects["NodePool"].get("static"), "spec", "replicas")
    if (count := sum(each.get(POOL) == "static" for each in labels)) != wanted:
        found.append(f"rule 5: the static pool has {count} of {wanted} nodes")
    for used in {each.get(RESERVATION_ID) for each in labels} - {None}:
        if sum(each.get(RESERVATION_ID) == used for each in labels) > active_reservations.get(used, 0):
            found.append(f"rule 5: more nodes are labelled {used} than it has places")
    members = [pod for pod in pods if app_of(pod) == GANG and is_healthy(pod)]
    if len(zones := {dig(nodes.get(pod["spec"]["nodeName"]), "metadata", "labels", ZONE) for pod in members}) > 1:
        found.append(f"rule 5: the gang runs in {zones}")
    if (count := sum(each.get(POOL) == GANG for each in labels)) != len(members):
        found.append(f"rule 5: {count} nodes are billed for the gang's {len(members)} pods")
    web = next((pod for pod in pods if app_of(pod) == "web"), None)
    if web and (room := sum(_room_for(web, name, node, pods) for name, node in nodes.items())) < BUFFERED:
        found.append(f"rule 5: the buffer has room for {room} of {BUFFERED} pods")
    return found


def _room_for(pod, name, node, pods):
    if node["spec"].get("taints"):
        return 0
    there = [each for each in pods if each["spec"].get("nodeName") == name and is_healthy(each)]
    return min(
        (amount(node["status"]["allocatable"][resource]) - sum(requests(each, resource) for each in there))
        // requests(pod, resource)
        for resource in ("cpu", "memory")
    )
