"""Rewrites the spec of a v1beta1 EC2NodeClass as v1, for `rabbet convert`."""

from typing import Any

from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.block_devices import UBUNTU_DISK
from rabbet.cloud.aws.api.ec2nodeclass import Disk, Family
from rabbet.cloud.aws.api.rules import FAMILY, OWNER_TAGS
from rabbet.cloud.aws.api.schema import HOP_LIMITS
from rabbet.schema.fields import Version
from rabbet.schema.findings import USER_DATA, Findings
from rabbet.schema.variables import variable_problems

Json = dict[str, Any]


def convert_class(spec: Json, *, is_v1beta1: bool) -> tuple[Json, Findings]:
    findings = Findings()
    if is_v1beta1:
        _keep_v1beta1_defaults(spec, findings)
    if spec.get("amiFamily") == Family.UBUNTU:
        _convert_ubuntu(spec, findings)
    elif not spec.get("amiSelectorTerms"):
        family = spec.pop("amiFamily")
        findings.problems += variable_problems(FAMILY, family)
        terms = {"amiSelectorTerms": [{"alias": f"{family.lower()}@latest"}]}
        spec = {**terms, **spec, **terms}
        if family == Family.AL2:
            findings.warn(FAMILY, "Karpenter refuses al2@latest from Kubernetes 1.33 on", "move to al2023@latest")
    if spec.get("tags", {}).pop(OWNER_TAGS[Version.V1], None) is not None:
        findings.warn(("spec", "tags", OWNER_TAGS[Version.V1]), "is left out, since v1 sets this tag itself")
    return spec, findings


def _keep_v1beta1_defaults(spec: Json, findings: Findings) -> None:
    options, limit = spec.setdefault("metadataOptions", {}), HOP_LIMITS[Version.V1BETA1]
    if "httpPutResponseHopLimit" not in options:
        options["httpPutResponseHopLimit"] = limit
        message = f"is written out as {limit}, because v1's default of 1 cuts pods off from the metadata service"
        findings.warn(("spec", "metadataOptions", "httpPutResponseHopLimit"), message)
    if spec.get("amiFamily") == Family.AL2023 and "NodeConfig" in spec.get("userData", ""):
        fix = "put maxPods, reserved resources and eviction settings in spec.kubelet"
        findings.warn(USER_DATA, "in v1 the generated NodeConfig wins where it sets the same as yours", fix)


def _convert_ubuntu(spec: Json, findings: Findings) -> None:
    if not spec.get("amiSelectorTerms"):
        findings.refuse(FAMILY, "v1 has no alias for Ubuntu", "add amiSelectorTerms that select your Ubuntu images")
    spec["amiFamily"] = Family.AL2.value
    if not spec.get("blockDeviceMappings"):
        spec["blockDeviceMappings"] = [_block_device_mapping(UBUNTU_DISK)]
    findings.warn(FAMILY, "v1 has no Ubuntu family, so this becomes AL2, whose user data it takes, with its own disk")


def _block_device_mapping(disk: Disk) -> Json:
    size = f"{(disk.size_bytes or 0) // GIB}Gi"
    ebs = {"volumeSize": size, "volumeType": disk.volume_type, "encrypted": disk.encrypted}
    return {"deviceName": disk.device_name, "rootVolume": disk.is_root, "ebs": ebs}
