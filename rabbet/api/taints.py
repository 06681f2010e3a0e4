"""Taints, tolerations, and the taints that come and go in a node's life."""

from collections.abc import Iterable

from msgspec import Struct

NO_SCHEDULE = "NoSchedule"
PREFER_NO_SCHEDULE = "PreferNoSchedule"
NO_EXECUTE = "NoExecute"


class Taint(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A node taint."""

    key: str
    effect: str
    value: str = ""
    # Kept so that rewriting a node's taints does not restart the eviction timer of a NoExecute taint.
    time_added: str | None = None

    def is_same_kind(self, other: "Taint") -> bool:
        """Whether key and effect match. A node has at most one taint with a given key and effect."""
        return self.key == other.key and self.effect == other.effect

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A pod's toleration."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("Equal", "") and self.value == taint.value)


UNREGISTERED = Taint("karpenter.sh/unregistered", NO_EXECUTE)
DISRUPTED = Taint("karpenter.sh/disrupted", NO_SCHEDULE)
"""On a node that is being drained. The AWS Load Balancer Controller deregisters a node that has it."""
DISRUPTING = Taint("rabbet.sh/disrupting", NO_SCHEDULE)
"""On a node that waits to be drained. It keeps new pods off, while those that run there still get their traffic."""
CORDONED = Taint("node.kubernetes.io/unschedulable", NO_SCHEDULE)
NOT_READY_KEY = "node.kubernetes.io/not-ready"
UNREACHABLE_KEY = "node.kubernetes.io/unreachable"
UNINITIALIZED_KEY = "node.cloudprovider.kubernetes.io/uninitialized"


def is_disruption_taint(taint: Taint) -> bool:
    return taint.is_same_kind(DISRUPTING) or taint.is_same_kind(DISRUPTED)


def has_disruption_taint(taints: Iterable[Taint]) -> bool:
    """Whether the node is being drained, or waits to be."""
    return any(map(is_disruption_taint, taints))


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def first_untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod off. PreferNoSchedule never does."""
    return next((t for t in taints if t.effect != PREFER_NO_SCHEDULE and not is_tolerated(t, tolerations)), None)


def is_temporary(taint: Taint, startup_taints: Iterable[Taint] = ()) -> bool:
    """Whether a node that is still starting is expected to lose this taint."""
    return (
        taint.key in (UNREGISTERED.key, NOT_READY_KEY, UNREACHABLE_KEY, UNINITIALIZED_KEY)
        or taint.key.startswith("readiness.k8s.io/")
        or any(taint.is_same_kind(startup) for startup in startup_taints)
    )
