"""Requirements and labels as a NodePool writes them, and what makes them unusable."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from rabbet.api import names
from rabbet.api.requirements import Expression, Requirement, Requirements
from rabbet.schema import aws_labels
from rabbet.schema.fields import LABEL_VALUE, REQUIREMENT_KEY, About, Between, Cel, Model, OneOf, RefusalError
from rabbet.schema.findings import Findings, Path, choose_from, closest, format_path

MOST_REQUIREMENTS = 100
NUMERIC_OPERATORS = ("Gt", "Lt", "Gte", "Lte")
CLOSED_SETS = {
    names.CAPACITY_TYPE: (names.ON_DEMAND, names.SPOT, names.RESERVED),
    names.ARCH: ("amd64", "arm64"),
    names.OS: ("linux", "windows"),
    aws_labels.INSTANCE_PREFIX + "tenancy": ("default", "dedicated"),
}
_OTHER_SPELLINGS = {"x86_64": "amd64", "x86-64": "amd64", "x86": "amd64", "x64": "amd64", "aarch64": "arm64"}
_RESERVED_DOMAINS = ("karpenter.sh", "karpenter.k8s.aws")
_OTHERS_DOMAINS = (".kubernetes.io", ".k8s.io", ".k8s.aws", ".amazonaws.com")
_WRITABLE_LABELS = sorted(aws_labels.WELL_KNOWN_LABELS - {names.NODE_POOL})
_WHOLE_NUMBER = re.compile(r"[0-9]{1,18}")


class RequirementManifest(Model):
    cel: ClassVar[tuple[Cel, ...]] = (
        Cel("self.operator != 'In' || (has(self.values) && size(self.values) > 0)", "In needs at least one value"),
        Cel(
            f"!(self.operator in {list(NUMERIC_OPERATORS)}) || "
            "(has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
            "Gt, Lt, Gte and Lte need exactly one whole number, 0 or more",
        ),
        Cel(
            "self.operator != 'In' || !has(self.minValues) || "
            "(has(self.values) && size(self.values) >= self.minValues)",
            "In needs at least minValues values",
        ),
    )

    key: Annotated[str, REQUIREMENT_KEY, About("The node label to constrain.", required=True)] = ""
    operator: Annotated[
        str,
        OneOf(("In", "NotIn", "Exists", "DoesNotExist", *NUMERIC_OPERATORS)),
        About("How the label relates to the values. Gte and Lte are v1 only.", required=True),
    ] = ""
    values: Annotated[
        list[Annotated[str, LABEL_VALUE]],
        About("One or more values for In. Exactly one whole number, in quotes, for Gt, Lt, Gte and Lte."),
    ] = []
    min_values: Annotated[
        int | None,
        Between(1, 50),
        About("The instance types offered to EC2 for one node must cover this many values of the label."),
    ] = None

    def to_expression(self) -> Expression:
        return Expression(stable_key(self.key), self.operator, tuple(self.values), self.min_values)


def _unrestricted_key_rule(*also_allowed: str) -> Cel:
    domains = "|".join(domain.replace(".", "[.]") for domain in _RESERVED_DOMAINS)
    allowed = [*(key for key in _WRITABLE_LABELS if key.startswith(_RESERVED_DOMAINS)), *also_allowed]
    return Cel(
        f"self.key != '{names.HOSTNAME}' && (self.key in {allowed} || !self.key.matches('^[^/]*({domains})/'))",
        "this label is reserved",
    )


class PoolRequirement(RequirementManifest):
    cel = (*RequirementManifest.cel, _unrestricted_key_rule())


class ClaimRequirement(RequirementManifest):
    cel = (*RequirementManifest.cel, _unrestricted_key_rule(names.NODE_POOL, names.NODE_CLASS))


def stable_key(key: str) -> str:
    return names.LEGACY_LABELS.get(key, key)


def to_requirements(written: Sequence[RequirementManifest]) -> Requirements:
    return Requirements.parse(each.to_expression() for each in written)


def check_requirements(
    written: Sequence[RequirementManifest], at: Path, labels: Mapping[str, str], labels_at: Path, findings: Findings
) -> None:
    """Checks requirements and labels together, since each label acts as an `In` requirement."""
    if max(len(written), len(labels)) > MOST_REQUIREMENTS:
        return  # Refused for that already.
    sound: list[tuple[Path, Requirement]] = []
    for key, value in labels.items():
        before, path = len(findings.problems), (*labels_at, key)
        try:
            REQUIREMENT_KEY.check(key)
        except RefusalError as refusal:
            findings.refuse(path, refusal.message, refusal.fix)
        _check_key(key, path, findings)
        _check_value(stable_key(key), value, path, findings)
        if len(findings.problems) == before:
            sound.append((path, Requirement.one_of(stable_key(key), [value])))
    for index, each in enumerate(written):
        before, path = len(findings.problems), (*at, index)
        _check_key(each.key, (*path, "key"), findings)
        _check_values(each, (*path, "values"), findings)
        if (each.min_values or 0) > 1 and stable_key(each.key) not in aws_labels.WELL_KNOWN_LABELS:
            message = "is never met on a label that instance types do not have, so the NodePool launches nothing"
            findings.warn((*path, "minValues"), message, "remove it", each.min_values)
        if len(findings.problems) == before and each.key and each.operator and findings.is_intact(path):
            sound.append((path, Requirement.parse(each.to_expression())))
    _check_together(sound, findings)


def check_claim_requirements(written: Sequence[ClaimRequirement], at: Path, findings: Findings) -> None:
    """As for a NodePool, except that a NodeClaim may name its NodePool and its NodeClass."""
    own = (names.NODE_POOL, names.NODE_CLASS)
    for index, each in enumerate(written[:MOST_REQUIREMENTS]):
        if each.key not in own:
            _check_key(each.key, (*at, index, "key"), findings)
        _check_values(each, (*at, index, "values"), findings)
        if each.operator == "In" and len(each.values) < (each.min_values or 0):
            findings.refuse((*at, index, "values"), "has fewer than minValues", "allow more, or lower minValues")


def check_selecting(written: Sequence[RequirementManifest], at: Path, findings: Findings) -> None:
    """Checks requirements that select among nodes, as a NodeOverlay's do."""
    for index, each in enumerate(written[:MOST_REQUIREMENTS]):
        if each.key not in (names.NODE_POOL, names.NODE_CLASS):
            _check_key(each.key, (*at, index, "key"), findings)
        _check_values(each, (*at, index, "values"), findings)
        if each.operator == "NotIn" and not each.values:
            findings.refuse(
                (*at, index, "values"), "is empty, so NotIn rules nothing out", "list a value, or remove it"
            )
        if each.min_values:
            findings.refuse((*at, index, "minValues"), "belongs in a NodePool", "remove it", each.min_values)


def _check_key(key: str, at: Path, findings: Findings) -> None:
    domain, slash, name = key.partition("/")
    if key in (names.HOSTNAME, names.NODE_POOL, names.NODE_CLASS):
        findings.refuse(at, "is set for each node, and a NodePool cannot choose it", "remove it", key)
    elif not key or stable_key(key) in aws_labels.WELL_KNOWN_LABELS:
        return
    elif slash and domain.endswith(_RESERVED_DOMAINS):
        guess = _same_name(name) or closest(key, _WRITABLE_LABELS, 0.8)
        fix = f"did you mean `{guess}`?" if guess else "use a domain of your own for a label of your own"
        findings.refuse(at, f"is not a known label, and {domain} is reserved", fix, key)
    elif guess := _meant_label(key):
        findings.warn(at, "is a custom label, which does not narrow the instances", f"did you mean `{guess}`?", key)


def _meant_label(key: str) -> str | None:
    """The well-known label that a custom key was probably meant to be."""
    domain, _, name = key.rpartition("/")
    is_borrowed = f".{domain}".endswith(_OTHERS_DOMAINS) or "karpenter" in domain
    if (is_borrowed or (not domain and name.startswith("instance-"))) and (guess := _same_name(name)):
        return guess
    return closest(key, _WRITABLE_LABELS, 0.9) if "k" in domain else None


def _same_name(name: str) -> str | None:
    """The label of that name in another domain."""
    return next((key for key in _WRITABLE_LABELS if key.endswith(f"/{name}")), None)


def _check_values(requirement: RequirementManifest, at: Path, findings: Findings) -> None:
    operator, values = requirement.operator, requirement.values
    if operator in NUMERIC_OPERATORS:
        if len(values) != 1 or not _WHOLE_NUMBER.fullmatch(values[0]):
            findings.refuse(at, f"does not suit {operator}", 'give exactly one whole number, as in ["4"]', values)
        elif stable_key(requirement.key) in CLOSED_SETS:
            findings.refuse(at, f"cannot be compared with {requirement.key}", "use In or NotIn", values)
    elif operator in ("Exists", "DoesNotExist") and values:
        findings.warn(at, f"has no effect with {operator}", "remove the values, or use In or NotIn", values)
    elif operator == "In" and not values:
        findings.refuse(at, "is empty, so In matches nothing", "list at least one value, or use Exists")
    elif operator in ("In", "NotIn"):
        for index, value in enumerate(values):
            _check_value(stable_key(requirement.key), value, (*at, index), findings)


def _check_value(key: str, value: str, at: Path, findings: Findings) -> None:
    known = CLOSED_SETS.get(key)
    if known and value not in known:
        findings.refuse(at, f"is not a value of {key}", choose_from(_OTHER_SPELLINGS.get(value, value), known), value)


def _check_together(sound: Sequence[tuple[Path, Requirement]], findings: Findings) -> None:
    by_key: dict[str, list[tuple[Path, Requirement]]] = {}
    for path, requirement in sound:
        by_key.setdefault(requirement.key, []).append((path, requirement))
    for key, entries in by_key.items():
        combined = Requirement.one_of(key, CLOSED_SETS[key]) if key in CLOSED_SETS else Requirement.anything(key)
        for count, (path, requirement) in enumerate(entries):
            combined &= requirement
            if combined.is_impossible:
                others = " and ".join(f"{format_path(where)} ({other})" for where, other in entries[:count][-3:])
                clash = f"contradicts {others}" if others else "leaves no value"
                findings.refuse(path, f"{requirement} {clash}", "no node can satisfy this, so loosen or remove it")
                break
            if not combined.is_open and len(combined.values) < combined.min_values:
                message = f"leaves {len(combined.values)} values of {key}, but minValues is {combined.min_values}"
                findings.refuse(path, message, "allow more values, or lower minValues")
                break
