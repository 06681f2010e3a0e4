"""The checks of an EC2NodeClass that run when it is written, beyond its schema and rules."""

from functools import lru_cache

from rabbet.api import names
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.cloud.aws.api.ami_aliases import LAST_AL2_MINOR, LAST_MINOR_THAT_RUNS_AL2, image_family
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family, as_ec2
from rabbet.cloud.aws.api.rules import FAMILY, IMAGE_TERMS
from rabbet.cloud.aws.user_data.bootstrap import LARGEST_BYTES
from rabbet.cloud.aws.user_data.checks import user_data_warnings
from rabbet.cloud.aws.user_data.render import check_user_data
from rabbet.schema.fields import Version
from rabbet.schema.findings import USER_DATA, Finding, Findings, finding
from rabbet.schema.nodepool_rules import CLASS_REFERENCE
from rabbet.schema.validate import Manifest, Reading


def review_class(reading: Reading[NodeClass], manifest: Manifest, before: NodeClass | None) -> Findings:
    findings = Findings()
    if reading.draft is None:
        return findings
    spec = as_ec2(reading.draft).spec
    if problem := _user_data_problem(spec):
        findings.problems.append(Finding(USER_DATA, problem))
    else:
        findings.warnings += [Finding(USER_DATA, each) for each in user_data_warnings(spec)]
    if before and str(manifest.get("apiVersion")).endswith(f"/{Version.V1BETA1}"):
        findings.problems += _identity_changes(before, reading.draft)
    if reading.value and not findings.problems:
        findings.warnings += _image_warnings(reading.value, manifest)
    return findings


def review_pairing(pool: NodePool, node_class: NodeClass) -> list[Finding]:
    at = (*CLASS_REFERENCE, "name")
    system = "windows" if image_family(as_ec2(node_class).spec).is_windows else "linux"
    if not pool.requirements.get(names.OS).allows(system):
        fix = f"allow {system} in {names.OS}, or use another NodeClass"
        return [finding(at, f"makes {system} nodes, which the requirements rule out", fix, pool.class_name)]
    return []


def _user_data_problem(spec: ClassSpec) -> str | None:
    if not spec.user_data:
        return None
    if len(spec.user_data) > LARGEST_BYTES:
        return check_user_data(spec)
    return _check_cached(
        ClassSpec(
            spec.family, user_data=spec.user_data, kubelet=spec.kubelet, instance_store_raid0=spec.instance_store_raid0
        )
    )


# Rendering costs more than all other checks together, and most edits leave user data alone.
_check_cached = lru_cache(maxsize=64)(check_user_data)


def _image_warnings(node_class: NodeClass, manifest: Manifest) -> list[Finding]:
    alias = as_ec2(node_class).spec.alias
    if alias is None or alias.family is not Family.AL2:
        return []
    is_written = bool(manifest["spec"].get("amiSelectorTerms"))
    return [
        Finding(
            (*IMAGE_TERMS, 0, "alias") if is_written else FAMILY,
            f"AL2 images end at Kubernetes 1.{LAST_AL2_MINOR}; newer clusters get that image up to "
            f"1.{LAST_MINOR_THAT_RUNS_AL2}, then none",
            "move to al2023@latest" if is_written else "move to AL2023 (in v1, the alias al2023@latest)",
        )
    ]


def _identity_changes(before: NodeClass, after: NodeClass) -> list[Finding]:
    old, new = as_ec2(before).spec, as_ec2(after).spec
    # A variable that was never expanded named no role, and correcting it must stay easy.
    if old.role == new.role or "${" in old.role or not (new.role or new.instance_profile):
        return []
    fix = "make the change in v1, which allows it (`rabbet convert`, or `kubectl edit`)"
    return [finding(("spec", "role"), "cannot be changed, added or removed in v1beta1", fix)]
