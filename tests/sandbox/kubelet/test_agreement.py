"""Rabbet's user data and size estimates, read by the kubelets' separate parser and arithmetic."""

import base64

import pytest

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.resources import Resources
from rabbet.api.taints import Taint
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.instance_types.offline import offline_types
from rabbet.cloud.aws.user_data import bootstrap
from rabbet.cloud.aws.user_data.render import render_user_data
from rabbet.sandbox.ec2.account import REGION, SERVICE_CIDR
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.records import Cluster, Machine
from rabbet.sandbox.kubelet.node_size import capacity_and_allocatable
from rabbet.sandbox.kubelet.user_data import read_user_data

CLUSTER = Cluster()
JOINED = bootstrap.Cluster("demo", CLUSTER.endpoint, base64.b64encode(CLUSTER.ca_pem.encode()).decode(), SERVICE_CIDR)
FAMILIES = {
    Family.AL2: "al2",
    Family.AL2023: "al2023",
    Family.BOTTLEROCKET: "bottlerocket",
    Family.UBUNTU: "ubuntu",
    Family.WINDOWS_2022: "windows",
}
SETTINGS = {
    "defaults": Kubelet(),
    "few pods": Kubelet(max_pods=12),
    "many pods": Kubelet(max_pods=200, pods_per_core=20),
    "reserved": Kubelet(kube_reserved=(("cpu", "300m"),), system_reserved=(("memory", "200Mi"),)),
    "eviction": Kubelet(eviction_hard=(("memory.available", "5%"), ("nodefs.available", "15%"))),
}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_node_is_never_smaller_than_planned(family, settings):
    kubelet = SETTINGS[settings]
    spec = ClassSpec(family=family, kubelet=kubelet, instance_store_raid0=not family.is_windows)
    planned = {t.name: t for t in offline_types(spec, kubelet, REGION, {f"{REGION}a": ""})}
    for name in (
        "t3.medium",
        "m5d.large",
        "c5.9xlarge",
        "r6i.32xlarge",
        "c7g.xlarge" if not family.is_windows else "c5.large",
    ):
        expected = planned[name].allocatable
        text = render_user_data(
            spec, JOINED, kubelet, expected["pods"], {"team": "a"}, [Taint(key="t", effect="NoSchedule")]
        )
        configuration = read_user_data(text, FAMILIES[family], CLUSTER)
        blank = dict.fromkeys(["id", "state", "zone", "private_ip", "node_name", "role", "kubelet_version"], "")
        machine = Machine(
            **blank,
            instance_type=name,
            launched_at=0,
            hardware=instance_types.hardware(name),
            image_family=FAMILIES[family],
            image_variant="standard",
            disk_gib=50 if family.is_windows else 20,
            efa_interfaces=0,
            user_data=text,
        )
        real = Resources.parse(capacity_and_allocatable(machine, configuration)[1])
        short = {
            key: (real[key], expected[key])
            for key in ("cpu", "memory", "ephemeral-storage", "pods")
            if real[key] < expected[key]
        }
        assert short == {}, name
        assert configuration.labels["team"] == "a"
        assert {taint.key for taint in configuration.taints} == {"t", "karpenter.sh/unregistered"}
