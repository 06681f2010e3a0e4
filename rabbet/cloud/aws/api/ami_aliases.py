"""Where an alias finds its images in SSM, and which instance types each image serves."""

import re

from msgspec import Struct

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, Family
from rabbet.schema import aws_labels

LAST_AL2_MINOR = 32
# A kubelet may be three minor versions older than the API server.
LAST_MINOR_THAT_RUNS_AL2 = LAST_AL2_MINOR + 3
_FIRST_WINDOWS_2025_MINOR = 35
_GPUS = aws_labels.INSTANCE_PREFIX + "gpu-count"
_ACCELERATORS = aws_labels.INSTANCE_PREFIX + "accelerator-count"
_NO_GPU, _NO_ACCELERATOR = (Requirement(key, allows_absent=True) for key in (_GPUS, _ACCELERATORS))
_STANDARD = (_NO_GPU, _NO_ACCELERATOR)
_NVIDIA, _NEURON = ((Requirement(key, is_open=True),) for key in (_GPUS, _ACCELERATORS))
_AWS_ARCH = {"amd64": "x86_64", "arm64": "arm64"}


class Variant(Struct, frozen=True):
    """One image of an alias: its SSM parameter, and the instance types that it serves."""

    parameter: str
    serves: Requirements


def image_family(spec: ClassSpec) -> Family:
    """What the nodes run. `amiFamily: Custom` beside an alias changes only the user data and the default disks."""
    return spec.alias.family if spec.alias else spec.family


def minor_of(kubernetes_version: str) -> int:
    """34 for "1.34", "v1.34.1-eks-2b3c" or "1.34+"."""
    match = re.match(r"v?1\.([0-9]+)", kubernetes_version)
    if not match:
        raise ValueError(f"{kubernetes_version!r} is not a Kubernetes version; write it as in 1.34")
    return int(match[1])


def alias_refusal(alias: Alias, minor: int) -> str | None:
    """Why no image of this alias can join a cluster of this version."""
    if alias.family is Family.AL2 and minor > LAST_MINOR_THAT_RUNS_AL2:
        return (
            f"AL2 images end at Kubernetes 1.{LAST_AL2_MINOR}, too old to join a 1.{minor} cluster; "
            "use amiSelectorTerms: [{alias: al2023@latest}]"
        )
    if alias.family is Family.WINDOWS_2025 and minor < _FIRST_WINDOWS_2025_MINOR:
        return f"Windows 2025 images start at Kubernetes 1.{_FIRST_WINDOWS_2025_MINOR}; use windows2022@latest"
    return None


def alias_warning(alias: Alias, minor: int) -> str | None:
    if alias.family is Family.AL2 and LAST_AL2_MINOR < minor <= LAST_MINOR_THAT_RUNS_AL2:
        return (
            f"AL2 images end at Kubernetes 1.{LAST_AL2_MINOR}, so nodes of this 1.{minor} cluster run that older "
            f"kubelet and none can launch after 1.{LAST_MINOR_THAT_RUNS_AL2}; move to al2023@latest"
        )
    return None


def variants(alias: Alias, minor: int) -> tuple[Variant, ...]:
    """The alias's image variants. Some may not be published, and one parameter can serve two kinds of type."""
    if alias.family is Family.AL2:
        return _al2(alias.version, f"1.{min(minor, LAST_AL2_MINOR)}")
    if alias.family is Family.AL2023:
        return _al2023(alias.version, f"1.{minor}")
    if alias.family is Family.BOTTLEROCKET:
        return _bottlerocket(alias.version.removeprefix("v"), f"1.{minor}")
    if alias.family is Family.UBUNTU:
        return _ubuntu(minor)
    if alias.family.is_windows:
        image = f"Windows_Server-{alias.family.removeprefix('Windows')}-English-Core-EKS_Optimized-1.{minor}"
        return (_variant(f"ami-windows-latest/{image}/image_id", "amd64"),)
    return ()


def _variant(path: str, arch: str, constraints: tuple[Requirement, ...] = ()) -> Variant:
    return Variant(f"/aws/service/{path}", Requirements((Requirement.one_of(names.ARCH, [arch]), *constraints)))


def _al2(pin: str, version: str) -> tuple[Variant, ...]:
    kinds = (
        ("", "amd64", _STANDARD),
        ("-arm64", "arm64", _STANDARD),
        ("-gpu", "amd64", _NVIDIA),
        ("-gpu", "amd64", _NEURON),
    )
    found = []
    for suffix, arch, constraints in kinds:
        release = "recommended" if pin == "latest" else f"amazon-eks{suffix}-node-{version}-{pin}"
        found.append(
            _variant(f"eks/optimized-ami/{version}/amazon-linux-2{suffix}/{release}/image_id", arch, constraints)
        )
    return tuple(found)


def _al2023(pin: str, version: str) -> tuple[Variant, ...]:
    kinds = [
        (arch, kind, constraints)
        for arch in _AWS_ARCH
        for kind, constraints in (("standard", _STANDARD), ("nvidia", _NVIDIA))
    ]
    found = []
    for arch, kind, constraints in (*kinds, ("amd64", "neuron", _NEURON)):
        machine = _AWS_ARCH[arch]
        release = "recommended" if pin == "latest" else f"amazon-eks-node-al2023-{machine}-{kind}-{version}-{pin}"
        path = f"eks/optimized-ami/{version}/amazon-linux-2023/{machine}/{kind}/{release}/image_id"
        found.append(_variant(path, arch, constraints))
    return tuple(found)


def _bottlerocket(pin: str, version: str) -> tuple[Variant, ...]:
    kinds = [
        (arch, suffix, constraints)
        for arch in _AWS_ARCH
        for suffix, constraints in (("", _STANDARD), ("-nvidia", _NVIDIA))
    ]
    return tuple(
        _variant(f"bottlerocket/aws-k8s-{version}{suffix}/{_AWS_ARCH[arch]}/{pin}/image_id", arch, constraints)
        for arch, suffix, constraints in (*kinds, ("amd64", "", _NEURON))
    )


def _ubuntu(minor: int) -> tuple[Variant, ...]:
    release, disk = ("24.04", "gp3") if minor >= 31 else ("22.04" if minor >= 29 else "20.04", "gp2")
    return tuple(
        _variant(f"canonical/ubuntu/eks/{release}/1.{minor}/stable/current/{arch}/hvm/ebs-{disk}/ami-id", arch)
        for arch in _AWS_ARCH
    )
