"""What Rabbet needs of a cloud without credentials: its kind of NodeClass, and the rules for one."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.kube.kinds import Kind
from rabbet.schema.findings import Finding, Findings
from rabbet.schema.validate import Manifest, Reading


class SelectorChange(Protocol):
    """The part of an edit to a NodeClass that its drift hash does not cover."""

    @property
    def is_harmless(self) -> bool:
        """To any node, so that none has to be looked at."""

    def risks(self, claim: NodeClaim) -> list[str]:
        """The things, such as "images", of which the NodeClass may now select others than the node has."""


class SavedOfferings(Protocol):
    """The instance types and prices that the provisioner last saved, for the command line."""

    @property
    def price_source(self) -> str:
        """`live`, `file` or `estimate`."""

    @property
    def prices_changed_at(self) -> datetime | None:
        """When the provisioner last found live prices changed."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about the prices."""

    def instance_types(
        self,
        node_class: NodeClass,
        kubelet: Kubelet,
        status: Mapping[str, object],
        now: datetime,
        unpriced: frozenset[str] = frozenset(),
    ) -> tuple[InstanceType, ...]:
        """The types that the provisioner sees. `status` is the NodeClass's; `unpriced` as in `offer_unpriced`."""

    def price_of(self, labels: Mapping[str, str]) -> float | None:
        """The hourly price of a node with these labels, which need not belong to a NodePool."""


class Cloud(Hashable, Protocol):
    """No method calls the cloud; that is for `Provider`. Each may be called from several threads at once."""

    @property
    def class_kind(self) -> Kind[Stored[NodeClass]]:
        """A NodePool or NodeClaim is ours exactly when it refers to this kind."""

    @property
    def former_class_kind(self) -> str:
        """The kind that a NodeClass was until Karpenter 0.32. A file that still has one is told to rewrite it."""

    def warm_up(self) -> None:
        """Loads what the first review would otherwise wait for."""

    def read_class(self, manifest: Manifest, *, is_stored: bool | None = None) -> Reading[NodeClass]:
        """Never raises. Unless `is_stored` says, an exported object counts as stored."""

    def read_class_for_plan(self, manifest: Manifest) -> Reading[NodeClass]:
        """Also accepts a `${VARIABLE}` wherever its value cannot change what a node holds or costs."""

    def default_class(self, name: str) -> tuple[Stored[NodeClass], str]:
        """What a plan assumes when the files have no NodeClass, and a few words that describe it."""

    def review_class(self, reading: Reading[NodeClass], manifest: Manifest, before: NodeClass | None) -> Findings:
        """What a write has wrong beyond the findings of its `reading`. `before` is the NodeClass that it edits."""

    def review_pool(self, pool: NodePool) -> Sequence[Finding]:
        """Warnings, such as that no instance type meets the requirements."""

    def review_pairing(self, pool: NodePool, node_class: NodeClass) -> Sequence[Finding]:
        """Warnings that the NodeClass cannot make the nodes that the NodePool asks for."""

    def selector_change(self, before: NodeClass, after: NodeClass, status: object) -> SelectorChange:
        """`status` is the NodeClass's, from before the edit."""

    def convert_class(self, spec: dict[str, Any], *, is_v1beta1: bool) -> tuple[dict[str, Any], Findings]:
        """A valid spec, as written, in v1's spelling. Its warnings are notes for the user. `spec` may be changed."""

    def applied_class(
        self, stored: Stored[NodeClass], edit: Stored[NodeClass], manifest: Manifest
    ) -> Stored[NodeClass]:
        """`stored` after applying `manifest`, which reads as `edit`. Its status keeps what stays true."""

    def class_fields(self, node_class: NodeClass) -> Mapping[str, object]:
        """The spec's values by their names in the manifest. One that may hold secrets is given as bytes."""

    def saved_offerings(self, saved: bytes | None, region: str, prices_file: Path | None) -> SavedOfferings:
        """Reads the provisioner's saved state, or else assumes `region`. Raises ValueError for a bad price file."""
