"""What a GitOps tool deletes when it prunes: the NodePools and NodeClasses that the files no longer hold."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.stored import Stored
from rabbet.files.by_kind import POOL
from rabbet.reports.proposal import Proposal
from rabbet.state.objects import Objects


class Pruning(Struct, frozen=True):
    """The names of the objects that would be deleted."""

    class_kind: str = ""
    pools: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()
    """For each protected object, which stays."""

    def applied_to(self, objects: Objects) -> Objects:
        return replace(
            objects,
            pools=[each for each in objects.pools if each.meta.name not in self.pools],
            classes=[each for each in objects.classes if each.meta.name not in self.classes],
        )

    def reason_for(self, claim: NodeClaim) -> str | None:
        """Why the node has to go."""
        if claim.pool_name in self.pools:
            return f"{POOL} {claim.pool_name} is deleted, and its nodes with it"
        if claim.class_name in self.classes:
            return f"{self.class_kind} {claim.class_name} is deleted, which finishes only when its nodes have gone"
        return None


def pruning_of(proposal: Proposal, objects: Objects, class_kind: str) -> Pruning:
    """An invalid manifest still holds its object's place."""
    refusals: list[str] = []

    def missing(kind: str, stored: Iterable[Stored[object]], held: Collection[str]) -> tuple[str, ...]:
        gone = [each.meta for each in stored if each.meta.name not in held and not each.meta.is_deleting]
        protected = sorted(meta.name for meta in gone if meta.annotations.get(names.PROTECT) == "true")
        refusals.extend(f"{kind} {name} cannot be deleted while it has {names.PROTECT}=true" for name in protected)
        return tuple(sorted(meta.name for meta in gone if meta.name not in protected))

    pools = missing(POOL, objects.pools, {each.meta.name for each in proposal.pools})
    classes = missing(class_kind, objects.classes, proposal.class_manifests)
    return Pruning(class_kind, pools, classes, tuple(refusals))
