"""Which types a class is offered, and how large its disks and user data make them."""

import pytest
from msgspec import structs

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import ANYTHING
from rabbet.api.resources import GIB, STORAGE
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, Disk, Family
from rabbet.cloud.aws.instance_types.build import RegionCatalog, build_types
from rabbet.cloud.aws.launch.overrides import allowed_choices
from rabbet.cloud.aws.pricing.prices import ESTIMATE
from rabbet.schema import aws_labels
from tests.builders import pod, requirements, resources
from tests.planner.builders import allowed, only_refusal, planned, pool_state

GPU, FAMILY = "nvidia.com/gpu", aws_labels.INSTANCE_PREFIX + "family"
HARDWARE = {name: bundled_hardware()[name] for name in ("t4g.nano", "m5.large", "g6f.large", "g6.xlarge")}
HARDWARE["a1.xlarge"] = structs.replace(bundled_hardware()["c6g.xlarge"], name="a1.xlarge")
NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet:\n    "
EVICTION = Kubelet(eviction_hard=(("memory.available", "15%"),))
ROCKET_EVICTION = '[settings.kubernetes.eviction-hard]\n"memory.available" = "15%"\n'
RESERVED = Kubelet(kube_reserved=(("memory", "1Gi"),))


def types(family=Family.AL2023, kubelet=None, **spec):
    region_catalog = RegionCatalog("r", HARDWARE, ESTIMATE)
    found = build_types(region_catalog, ClassSpec(family, **spec), kubelet or Kubelet(), {"a": ""}, [ANYTHING])
    return {each.name: each for each in found}


def test_a1_is_left_out_only_where_the_image_is_al2023():
    assert "a1.xlarge" not in types()
    assert "a1.xlarge" not in types(Family.CUSTOM, alias=Alias(Family.AL2023))
    assert "a1.xlarge" in types(Family.AL2)


def test_a_type_on_which_the_kubelet_would_not_start_is_not_offered():
    assert types().keys() - types(kubelet=RESERVED).keys() == {"t4g.nano"}
    none = types(kubelet=Kubelet(system_reserved=((STORAGE, "30Gi"),)))
    assert "what its kubelet reserves" in only_refusal(planned([pod()], pool_state(types=none.values()))).hint


@pytest.mark.parametrize("family", [Family.BOTTLEROCKET, Family.CUSTOM])
def test_bottlerocket_keeps_pods_on_its_data_disk_even_if_the_system_disk_is_called_root(family):
    disks = (Disk("/dev/xvda", True, 4 * GIB), Disk("/dev/xvdb", size_bytes=100 * GIB))
    assert types(family, alias=Alias(Family.BOTTLEROCKET), disks=disks)["m5.large"].capacity[STORAGE] == 100 * GIB


@pytest.mark.parametrize(
    ("family", "own", "kubelet", "same_as"),
    [
        (Family.BOTTLEROCKET, ROCKET_EVICTION, None, EVICTION),
        (Family.BOTTLEROCKET, ROCKET_EVICTION.replace("15", "50"), EVICTION, EVICTION),
        (Family.BOTTLEROCKET, ROCKET_EVICTION.replace("15%", "much"), None, None),
        (Family.CUSTOM, ROCKET_EVICTION, None, EVICTION),
        (Family.AL2023, NODE_CONFIG + "config: {evictionHard: {memory.available: 15%}}", None, EVICTION),
        (Family.AL2023, NODE_CONFIG + "config: {kubeReserved: {memory: 2Gi}}", RESERVED, RESERVED),
        (Family.AL2023, NODE_CONFIG + "config: {maxPods: 5, podsPerCore: 4}", None, Kubelet(pods_per_core=4)),
        (Family.AL2023, NODE_CONFIG + "flags: [--max-pods=5]", Kubelet(max_pods=9), Kubelet(max_pods=5)),
        (Family.AL2023, NODE_CONFIG + "flags: ['--eviction-hard=memory.available<15%']", None, EVICTION),
    ],
)
def test_what_user_data_reserves_counts_as_it_will_on_the_node(family, own, kubelet, same_as):
    assert types(family, kubelet, user_data=own) == types(family, same_as)


@pytest.mark.parametrize(
    ("selector", "requires", "expected"),
    [
        ({}, [], ["g6.xlarge"]),
        ({aws_labels.INSTANCE_PREFIX + "gpu-name": "l4"}, [(FAMILY, "NotIn", "p5")], ["g6.xlarge"]),
        ({FAMILY: "g6f"}, [], ["g6f.large"]),
        ({}, [(names.INSTANCE_TYPE, "In", "g6f.large")], ["g6f.large"]),
    ],
)
def test_part_of_a_gpu_is_launched_only_for_a_pod_or_pool_that_names_the_type(selector, requires, expected):
    pods = [pod(requests={GPU: 1}, nodeSelector=selector)]
    (node,) = planned(pods, pool_state(types=types().values(), requires=requires)).nodes
    assert allowed(node, names.INSTANCE_TYPE) == expected


def test_a_pod_that_is_left_only_part_of_a_gpu_is_told_to_name_the_family():
    refusal = only_refusal(planned([pod(requests={GPU: 1})], pool_state(types=[types()["g6f.large"]])))
    assert "only part of a GPU" in refusal.message
    assert FAMILY in refusal.hint


def test_a_hand_written_claim_gets_part_of_a_gpu_only_by_name():
    def launchable(wanted):
        return {each.instance_type.name for each in allowed_choices(types().values(), wanted, resources(**{GPU: 1}))}

    assert launchable(ANYTHING) == {"g6.xlarge"}
    assert launchable(requirements((FAMILY, "In", "g6f"))) == {"g6f.large"}
