"""The drift hashes of manifests with every field set. A hash that changes would replace every node at an upgrade."""

import json

import msgspec
import pytest

from rabbet.cloud.aws.api.validate import decode_class
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.schema.validate import decode_pool
from testkit.manifest_builders import NODE, node_class, old_class, old_pool, pool

KUBELET = {
    "clusterDNS": ["10.0.0.10"],
    "maxPods": 20,
    "podsPerCore": 2,
    "kubeReserved": {"cpu": "1"},
    "systemReserved": {"memory": "100Mi"},
    "evictionHard": {"memory.available": "5%"},
    "evictionSoft": {"memory.available": "10%"},
    "evictionSoftGracePeriod": {"memory.available": "1m"},
    "evictionMaxPodGracePeriod": 60,
    "imageGCHighThresholdPercent": 80,
    "imageGCLowThresholdPercent": 70,
    "cpuCFSQuota": True,
}
EBS = {
    "volumeSize": "64Gi",
    "volumeType": "gp3",
    "encrypted": True,
    "kmsKeyID": "key",
    "deleteOnTermination": True,
    "iops": 3000,
    "throughput": 125,
    "snapshotID": "snap-0123456789abcdef0",
}
BOTH_CLASSES = {
    "spec.tags": {"team": "a"},
    "spec.userData": "#!/bin/sh\necho hello\n",
    "spec.blockDeviceMappings": [{"deviceName": "/dev/xvda", "rootVolume": True, "ebs": EBS}],
    "spec.instanceStorePolicy": "RAID0",
    "spec.metadataOptions": {
        "httpEndpoint": "disabled",
        "httpProtocolIPv6": "enabled",
        "httpPutResponseHopLimit": 3,
        "httpTokens": "optional",
    },
    "spec.detailedMonitoring": True,
    "spec.associatePublicIPAddress": True,
    "spec.context": "context",
}
V1_CLASS = BOTH_CLASSES | {
    "spec.amiSelectorTerms": [{"alias": "al2@latest"}],
    "spec.blockDeviceMappings": [
        {"deviceName": "/dev/xvda", "rootVolume": True, "ebs": EBS | {"volumeInitializationRate": 100}}
    ],
    "spec.kubelet": KUBELET,
    "spec.ipPrefixCount": 2,
    "spec.connectionTracking": {"tcpEstablishedTimeout": 60, "udpStreamTimeout": 60, "udpTimeout": 30},
    "spec.cpuOptions": {"nestedVirtualization": "enabled"},
}
BOTH_POOLS = {
    "spec.template.metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
    f"{NODE}.taints": [{"key": "a", "value": "1", "effect": "NoSchedule"}, {"key": "b", "effect": "NoExecute"}],
    f"{NODE}.startupTaints": [{"key": "c", "effect": "NoSchedule"}],
}
WITH_PROFILE = node_class({"spec.instanceProfile": "profile"})
del WITH_PROFILE["spec"]["role"]
INTERFACES = [
    {"networkCardIndex": 1, "deviceIndex": 0, "interfaceType": "efa-only"},
    {"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"},
]
MANIFESTS = {
    "v1": (
        pool(BOTH_POOLS | {f"{NODE}.expireAfter": "48h", f"{NODE}.terminationGracePeriod": "1h"}),
        node_class(V1_CLASS),
    ),
    "v1beta1": (
        old_pool(BOTH_POOLS | {"spec.disruption.expireAfter": "Never", f"{NODE}.kubelet": KUBELET}),
        old_class(BOTH_CLASSES | {"spec.amiFamily": "AL2"}),
    ),
    "instance profile": (pool(), WITH_PROFILE),
    "interfaces": (pool(), node_class({"spec.networkInterfaces": INTERFACES})),
    "ubuntu": (old_pool(), old_class({"spec.amiFamily": "Ubuntu"})),
}
HASHES = {
    "v1": ("1c5ae3f4e5c3cebb-48h", "9a62644273ed433c-f98e6df496b7c274"),
    "v1beta1": ("550134d08dda4c83-Never", "a4855e8df39aa2df-f98e6df496b7c274"),
    "instance profile": ("44136fa355b3678a-720h", "5c5f6183c258445a-44136fa355b3678a"),
    "interfaces": ("44136fa355b3678a-720h", "ecfa3f3e5a05d15c-44136fa355b3678a"),
    "ubuntu": ("44136fa355b3678a-720h", "f115c39980d43c25-44136fa355b3678a"),
}


def read(name):
    stored = [
        decode(json.dumps(each).encode())
        for decode, each in zip((decode_pool, decode_class), MANIFESTS[name], strict=True)
    ]
    assert [each.problems for each in stored] == [(), ()]
    return [each.value for each in stored]


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_keeps_the_hashes_that_its_nodes_were_stamped_with(name):
    stamped = hash_annotations(*read(name))
    assert (stamped["karpenter.sh/nodepool-hash"], stamped["karpenter.k8s.aws/ec2nodeclass-hash"]) == HASHES[name]
    assert {value for key, value in stamped.items() if key.endswith("-version")} == {"rabbet-1"}


def test_the_manifests_here_set_every_field_that_is_hashed():
    def unset(value):
        fields = msgspec.structs.fields(value)
        return {field.name for field in fields if getattr(value, field.name) == field.default}

    spec = read("v1")[1].spec
    selectors = {"image_terms", "capacity_reservation_terms", "placement_group"}
    assert unset(spec) == {*selectors, "instance_profile", "network_interfaces"}
    assert [unset(each) for each in (spec.kubelet, *spec.disks, spec.metadata_options, spec.connection_tracking)] == [
        set()
    ] * 4
