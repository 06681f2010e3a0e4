"""A manifest with the verdict that both the webhook and `rabbet validate` must give, and parts for making one."""

import re
from dataclasses import dataclass

from testkit.manifest_builders import (
    BUDGETS,
    NODE,
    images,
)


@dataclass(frozen=True)
class Case:
    title: str
    manifest: dict
    field: str = ""
    """Of the one error. Empty for a good manifest."""
    says: str = ""
    """Part of the error or, for a good manifest, of its warning. A good one without it has no warning."""
    schema_refuses: bool = False
    """Whether the CRD alone refuses it."""

    @property
    def id(self):
        return re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")


TAINT = {"key": "example.com/team", "value": "ml", "effect": "NoSchedule"}
MIME = 'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n'
ROCKET = images({"alias": "bottlerocket@v1.20.4"})
POLICY, AFTER = "spec.disruption.consolidationPolicy", "spec.disruption.consolidateAfter"
LABELS, REFERENCE = "spec.template.metadata.labels", f"{NODE}.nodeClassRef"
SCHEDULE, OLD_KUBELET = f"{BUDGETS}[0].schedule", f"{NODE}.kubelet"
