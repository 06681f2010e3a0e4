import pytest

from rabbet.api.quantity import scaled
from rabbet.sandbox.ec2.records import Hardware, Machine
from rabbet.sandbox.kubelet.configuration import CannotJoinError, Configuration
from rabbet.sandbox.kubelet.node_size import capacity_and_allocatable, devices

MIB = 1 << 20


def machine(vcpus=2, memory_mib=8192, eni_pods=29, **more):
    shape = {"vcpus": vcpus, "memory_mib": memory_mib, "eni_pods": eni_pods, "devices": {"nvidia.com/gpu": 1}}
    hardware = Hardware(arch="x86_64", addresses_per_eni=10, instance_store_gb=75, volume_limit=25, **shape)
    names = dict.fromkeys(["id", "state", "instance_type", "zone", "private_ip", "node_name", "role", "user_data"], "")
    image = {"image_family": "al2023", "image_variant": "standard", "kubelet_version": "1.34"}
    return Machine(**names, launched_at=0, hardware=hardware, disk_gib=20, efa_interfaces=0, **image | more)


def allocatable(configuration=None, **more):
    return capacity_and_allocatable(machine(**more), configuration or Configuration())[1]


def memory_mib(configuration=None, **more):
    return scaled(allocatable(configuration, **more)["memory"]) // MIB


@pytest.mark.parametrize(
    ("shape", "cpu", "estimate_mib"), [((2, 8192, 29), "1930m", 6903), ((16, 65536, 234), "15890m", 57691)]
)
def test_node_has_the_published_cpu_and_a_little_more_memory(shape, cpu, estimate_mib):
    found = capacity_and_allocatable(machine(*shape), Configuration())[1]
    assert (found["cpu"], found["pods"], scaled(found["ephemeral-storage"])) == (cpu, str(shape[2]), 17 << 30)
    assert 1 < scaled(found["memory"]) / MIB / estimate_mib < 1.02


def test_missing_memory_is_measured_from_the_estimate():
    assert memory_mib(missing_memory_percent=0) == 6903
    assert memory_mib(missing_memory_percent=3) < 6903 * 0.97


def test_max_pods_changes_the_reservation_on_bottlerocket_only():
    assert memory_mib(Configuration(max_pods=110)) == memory_mib()
    assert memory_mib(Configuration(max_pods=110, reserves_for_max_pods=True)) == memory_mib() - 11 * (110 - 29)


def test_flag_replaces_a_whole_table_where_a_file_replaces_one_key():
    by_flag = Configuration()
    by_flag.apply_flags(["--kube-reserved=cpu=500m"])
    by_file = Configuration(kube_reserved={"cpu": "500m"})
    assert allocatable(by_flag)["cpu"] == allocatable(by_file)["cpu"] == "1500m"
    assert memory_mib(by_flag) == memory_mib(by_file) + 11 * 29 + 255


def test_instance_store_and_pods_per_core():
    found = allocatable(Configuration(uses_instance_store=True, pods_per_core=4))
    assert (found["pods"], int(found["ephemeral-storage"])) == ("8", 67_500_000_000 - (1 << 30))


def test_reserving_more_than_there_is_stops_the_kubelet():
    with pytest.raises(CannotJoinError, match="more than the instance has"):
        allocatable(Configuration(system_reserved={"memory": "8Gi"}))


def test_gpu_needs_an_image_with_its_driver():
    assert (devices(machine()), devices(machine(image_variant="nvidia"))) == ({}, {"nvidia.com/gpu": "1"})
