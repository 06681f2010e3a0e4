import csv
import re
import subprocess
import sys

import pytest

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.resources import GIB, MIB
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, Disk, Family
from rabbet.cloud.aws.instance_types.allocatable import Overheads, Sizer
from rabbet.cloud.aws.instance_types.offline import offline_types
from rabbet.cloud.aws.pricing.estimate import estimated_price, family_rates
from rabbet.cloud.aws.pricing.price_file import read_prices
from rabbet.cloud.aws.pricing.prices import Prices
from rabbet.schema import aws_labels
from testkit.tables import TABLES

needs_data = pytest.mark.skipif(not TABLES, reason="set RABBET_TABLES to the folder of the published tables")


def types(spec=None, prices=None):
    return {each.name: each for each in offline_types(spec or ClassSpec(), Kubelet(), "r-x-1", {"r-x-1a": ""}, prices)}


def allocatable(name="m5.large", kubelet=None, overheads=None, **spec):
    sizer = Sizer(ClassSpec(**spec), kubelet or Kubelet(), overheads or Overheads())
    return sizer.size(bundled_hardware()[name]).allocatable


def summary(amounts):
    return amounts["cpu"], amounts["memory"] / MIB, amounts["pods"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("t3.medium", (1930, 3246, 17)), ("c6g.large", (1930, 3055, 29)), ("m5.4xlarge", (15890, 57691, 234))],
)
def test_default_allocatable(name, expected):
    assert summary(allocatable(name)) == expected


@needs_data
def test_allocatable_matches_the_published_table():
    columns = (
        "allocatable_cpu_millicores",
        "allocatable_memory_mib",
        "max_pods",
        "allocatable_ephemeral_storage_mib",
        "gpus",
    )
    ours, matches = types(), []
    for row in csv.DictReader((TABLES / "allocatable.csv").read_text().splitlines()):
        # The table gives no GPU to the types that have part of one.
        if (each := ours.get(row["instance_type"])) and not each.has_partial_gpu:
            found = (
                *summary(each.allocatable),
                each.allocatable["ephemeral-storage"] / MIB,
                each.allocatable.of("nvidia.com/gpu") + each.allocatable.of("amd.com/gpu"),
            )
            matches.append(found == tuple(int(row[column]) for column in columns))
    assert len(matches) > 1300
    assert sum(matches) / len(matches) >= 0.995


@needs_data
def test_the_estimate_is_within_two_percent_on_average():
    prices = read_prices(TABLES / "ec2-prices.csv", "us-east-1").on_demand
    errors = [
        abs(estimated_price(shape) / prices[name] - 1) for name, shape in bundled_hardware().items() if name in prices
    ]
    assert len(errors) > 1300
    assert sum(errors) / len(errors) < 0.02


def test_a_family_without_rates_never_undercuts_a_general_purpose_type():
    unknown = [shape for shape in bundled_hardware().values() if shape.family not in family_rates()]
    per_vcpu = estimated_price(bundled_hardware()["m5.large"]) / 2
    assert unknown
    assert all(estimated_price(shape) > 2 * per_vcpu * shape.vcpus for shape in unknown)


@pytest.mark.parametrize(
    ("kubelet", "family", "expected"),
    [
        (Kubelet(max_pods=110), Family.AL2023, (1930, 6903, 110)),
        (Kubelet(max_pods=110), Family.BOTTLEROCKET, (1930, 6012, 110)),
        (Kubelet(pods_per_core=4), Family.AL2, (1930, 6903, 8)),
        (Kubelet(pods_per_core=4), Family.BOTTLEROCKET, (1930, 6903, 29)),
        (Kubelet(), Family.WINDOWS_2022, (1930, 6012, 110)),
        (
            Kubelet(kube_reserved=(("cpu", "0.5"), ("pid", "9")), system_reserved=(("memory", "1Gi"),)),
            Family.AL2,
            (1500, 5879, 29),
        ),
        (Kubelet(eviction_hard=(("memory.available", "50%"),)), Family.AL2, (1930, 3214.5, 29)),
        (Kubelet(eviction_hard=(("memory.available", "100%"),)), Family.AL2, (1930, 7003, 29)),
        (Kubelet(eviction_soft=(("memory.available", "2Gi"),)), Family.AL2, (1930, 6903, 29)),
        (Kubelet(system_reserved=(("cpu", "9"),)), Family.AL2, (0, 6903, 29)),
    ],
)
def test_kubelet_settings_change_allocatable(kubelet, family, expected):
    assert summary(allocatable(kubelet=kubelet, family=family)) == expected


def test_overheads_are_settings():
    assert summary(allocatable(overheads=Overheads(0, 1))) == (1930, 7518, 20)
    assert allocatable(overheads=Overheads(reserved_enis=3))["pods"] == 0


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        ({"family": Family.WINDOWS_2019}, 50 * GIB),
        ({"disks": (Disk("/dev/xvda", size_bytes=30 * GIB), Disk("/dev/xvdb", size_bytes=GIB))}, 30 * GIB),
        ({"disks": (Disk("/dev/xvda", size_bytes=30 * GIB), Disk("/dev/xvdb", True, 90 * GIB))}, 90 * GIB),
        ({"family": Family.BOTTLEROCKET, "disks": (Disk("/dev/xvda", size_bytes=4 * GIB),)}, 20 * GIB),
        (
            {"family": Family.CUSTOM, "disks": (Disk("/dev/a", size_bytes=GIB), Disk("/dev/b", size_bytes=70 * GIB))},
            70 * GIB,
        ),
        ({"instance_store_raid0": True}, 75 * 10**9),
    ],
)
def test_storage_comes_from_the_disk_that_holds_pods(spec, size):
    assert allocatable("m5d.large", **spec)["ephemeral-storage"] == size * 9 // 10 - GIB


def test_labels_and_extended_resources():
    found = types()
    gpu = {key.removeprefix(aws_labels.INSTANCE_PREFIX): value for key, value in found["g5.xlarge"].labels.items()}
    assert gpu.items() >= {
        *(("category", "g"), ("generation", "5"), ("size", "xlarge"), ("cpu", "4"), ("memory", "16384")),
        *(("gpu-name", "a10g"), ("gpu-manufacturer", "nvidia"), ("gpu-count", "1"), ("local-nvme", "250")),
        *(("cpu-manufacturer", "amd"), ("network-bandwidth", "2500"), ("ebs-bandwidth", "3500"), (names.OS, "linux")),
    }
    assert [key for key in found["m5.large"].labels if re.search("gpu|accelerator|nvme|windows", key)] == []
    assert found["u-6tb1.112xlarge"].labels[aws_labels.INSTANCE_PREFIX + "generation"] == "1"
    assert found["inf2.xlarge"].allocatable.items() >= {("aws.amazon.com/neuron", 1), ("aws.amazon.com/neuroncore", 2)}
    branches = {"m5.large": 9, "t3.large": 0, "c7i-flex.large": 3, "g5.xlarge": 4, "c6i.8xlarge": 84}
    assert {name: found[name].allocatable.of("vpc.amazonaws.com/pod-eni") for name in branches} == branches
    assert found["g4ad.8xlarge"].allocatable.of("amd.com/gpu") == 2
    assert [found[name].attach_limits["ebs.csi.aws.com"] for name in ("m5.large", "m7i.large")] == [25, 31]
    assert [found[name].is_special for name in ("m5.large", "m5.metal", "inf2.xlarge")] == [False, True, True]


def test_every_label_is_well_known_and_valid():
    labels = {pair for each in types().values() for pair in each.labels.items()}
    assert {key for key, _ in labels} == aws_labels.INSTANCE_LABELS | {
        names.INSTANCE_TYPE,
        names.ARCH,
        names.OS,
        names.REGION,
    }
    assert [value for _, value in labels if not re.fullmatch(r"([a-z0-9]([-a-z0-9_.]{0,61}[a-z0-9])?)?", value)] == []


@pytest.mark.parametrize("family", [Family.WINDOWS_2022, Family.CUSTOM])
def test_windows_is_amd64_only_and_labelled(family):
    found = types(ClassSpec(family, Alias(Family.WINDOWS_2022)))
    assert {each.labels[names.ARCH] for each in found.values()} == {"amd64"}
    assert found["m5.large"].labels.items() >= {(names.OS, "windows"), (names.WINDOWS_BUILD, "10.0.20348")}
    assert found["m5.large"].allocatable["vpc.amazonaws.com/PrivateIPv4Address"] == 9
    assert found["m5.large"].allocatable["pods"] == 110


def test_a_type_missing_from_the_price_file_is_not_launched():
    (only,) = types(prices=Prices("file", {"m5.large": 1.0, "no.such": 1.0})).values()
    assert [(offering.capacity_type, offering.price) for offering in only.offerings if not offering.placement] == [
        ("on-demand", 1),
        ("spot", 0.4),
    ]


def test_what_works_offline_does_not_load_botocore():
    offline = ("instance_types.offline", "instance_types.saved_state", "pricing.price_file", "user_data")
    modules = ", ".join(f"rabbet.cloud.aws.{name}" for name in offline)
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('botocore' in sys.modules)"], check=True)
