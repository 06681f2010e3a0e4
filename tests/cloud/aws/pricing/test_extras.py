import pytest

from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Disk, Family
from rabbet.cloud.aws.pricing.extras import cpu_credits, node_extras


def disk(gib, device="/dev/xvda", **fields):
    return Disk(device, size_bytes=gib * GIB, **fields)


@pytest.mark.parametrize(
    ("spec", "a_month"),
    [
        (ClassSpec(), 1.60),
        (ClassSpec(Family.BOTTLEROCKET), 1.92),
        (ClassSpec(Family.CUSTOM), 1.60),
        (ClassSpec(disks=(disk(100, volume_type="gp2"),)), 10),
        (ClassSpec(disks=(disk(100, "/dev/xvdb"),)), 8 + 1.60),
        (ClassSpec(disks=(disk(100, "/dev/sda1", is_root=True),)), 8),
        (ClassSpec(disks=(disk(100, volume_type="gp3", iops=4000, throughput=250),)), 8 + 5 + 5),
        (ClassSpec(disks=(disk(100, volume_type="io2", iops=40_000),)), 12.5 + 2080 + 364),
    ],
)
def test_every_attached_volume_is_priced(spec, a_month):
    assert node_extras(spec, in_public_subnet=False) * 730 == pytest.approx(a_month, abs=0.001)


@pytest.mark.parametrize(
    ("asked", "subnet", "price"), [(True, False, 0.005), (None, True, 0.005), (False, True, 0), (None, False, 0)]
)
def test_the_node_class_or_else_the_subnet_decides_on_a_public_address(asked, subnet, price):
    extras = node_extras(ClassSpec(associate_public_ip=asked), in_public_subnet=subnet)
    assert extras - node_extras(ClassSpec(), in_public_subnet=False) == pytest.approx(price)


def test_only_burstable_types_pay_and_only_above_their_baseline():
    credits = {name: cpu_credits(each, is_windows=False) for name, each in bundled_hardware().items()}
    assert (credits["t3.medium"].cost(400), credits["t3.medium"].cost(1400)) == (0, 0.05)
    assert (credits["t4g.xlarge"].cost(2600), credits["t2.2xlarge"].baseline_millis) == (0.04, 1360)
    assert credits["trn1.2xlarge"] is credits["m5.large"] is None
