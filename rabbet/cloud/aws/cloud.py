"""AWS behind the Cloud Protocol: what needs no account."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.aws.api import convert, edits, review, validate
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.cloud.aws.api.selector_changes import SelectorChange
from rabbet.cloud.aws.instance_types.nodepool_warnings import instance_type_warnings, load_catalog
from rabbet.cloud.aws.instance_types.saved_offerings import AwsOfferings, read_offerings
from rabbet.schema.findings import Finding, Findings
from rabbet.schema.validate import Manifest, Reading


class AwsCloud:
    """The AWS implementation of `Cloud`."""

    class_kind = EC2_NODE_CLASS
    former_class_kind = "AWSNodeTemplate"

    def warm_up(self) -> None:
        load_catalog()
        # The models build their validators on first use.
        validate.read_class({"spec": {}})

    def read_class(self, manifest: Manifest, *, is_stored: bool | None = None) -> Reading[NodeClass]:
        return validate.read_class(manifest, is_stored=is_stored)

    def read_class_for_plan(self, manifest: Manifest) -> Reading[NodeClass]:
        return validate.read_class_for_plan(manifest)

    def default_class(self, name: str) -> tuple[Stored[NodeClass], str]:
        return validate.assumed_class(name), "AL2023 with default settings"

    def review_class(self, reading: Reading[NodeClass], manifest: Manifest, before: NodeClass | None) -> Findings:
        return review.review_class(reading, manifest, before)

    def review_pool(self, pool: NodePool) -> Sequence[Finding]:
        return instance_type_warnings(pool)

    def review_pairing(self, pool: NodePool, node_class: NodeClass) -> Sequence[Finding]:
        return review.review_pairing(pool, node_class)

    def selector_change(self, before: NodeClass, after: NodeClass, status: object) -> SelectorChange:
        return SelectorChange(as_ec2(before).spec, as_ec2(after).spec, status)

    def convert_class(self, spec: dict[str, Any], *, is_v1beta1: bool) -> tuple[dict[str, Any], Findings]:
        return convert.convert_class(spec, is_v1beta1=is_v1beta1)

    def applied_class(
        self, stored: Stored[NodeClass], edit: Stored[NodeClass], manifest: Manifest
    ) -> Stored[NodeClass]:
        return edits.applied_class(stored, edit, manifest)

    def class_fields(self, node_class: NodeClass) -> Mapping[str, object]:
        return edits.class_fields(as_ec2(node_class).spec)

    def saved_offerings(self, saved: bytes | None, region: str, prices_file: Path | None) -> AwsOfferings:
        return read_offerings(saved, region, prices_file)
