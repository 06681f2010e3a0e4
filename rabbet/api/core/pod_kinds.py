"""The one table of pods that are not ordinary. docs/concepts/pods.md shows it, and a test keeps the two the same.

A pod can be in several rows. In each column, the answer that lets Rabbet do least then applies.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum

from rabbet.api.core.gang import GangSource
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.api.taints import DISRUPTED, is_tolerated

# These make every pod from one template, so a successor is tied to the same node as the pod before it.
_TEMPLATED_OWNERS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet", "Job"})


class Bind(StrEnum):
    """Whether the binder may bind a pod."""

    YES = "Yes"
    IF_LISTED = "If in `SCHEDULER_NAMES`"
    NO = "No"


class Move(StrEnum):
    """What a drain does with a pod."""

    YES = "Yes"
    """Capacity is found for it elsewhere, and then it is evicted."""
    WITH_NODE = "Goes with its node"
    """It gets no capacity elsewhere. Termination evicts it after the pods that it may serve."""
    NO = "No"
    """It is never evicted."""


class Keep(StrEnum):
    """Whether a pod blocks voluntary disruption, even with no PodDisruptionBudget or annotation."""

    NO = "No"
    UNTIL_REPLACEMENT = "Until it drifts or expires"
    YES = "Yes"


@dataclass(frozen=True)
class PodKind:
    """One row of the table: a kind of pod, and how Rabbet treats it."""

    name: str
    matches: Callable[[Pod], bool]
    launch: bool = True
    bind: Bind = Bind.YES
    move: Move = Move.YES
    keep: Keep = Keep.NO
    code: str = ""
    """Stable, for scripts: why no node is launched for it."""
    why: str = ""
    """Follows "the pod", in the message that says why it gets no node or keeps the one it has."""


def _is_terminating(pod: Pod) -> bool:
    """Whether the pod is ending. A StatefulSet's pod stands for its successor, which is made only once it has gone."""
    return pod.is_finished or (pod.meta.is_deleting and pod.owner_kind != "StatefulSet")


def _is_pinned_workload(pod: Pod) -> bool:
    """Whether a workload's pod is pinned to its node.

    An operator's pod that tolerates a drain is taken for a helper, which is there for the node's other pods.
    """
    if not pod.constraints.is_pinned or not pod.owner_kind or pod.belongs_to_node:
        return False
    return pod.owner_kind in _TEMPLATED_OWNERS or not TOLERATING.matches(pod)


TOLERATING = PodKind("Tolerates everything", lambda pod: is_tolerated(DISRUPTED, pod.constraints.tolerations))
NODE_NAME = PodKind(
    "`nodeName` in its template",
    lambda pod: pod.has_node_name and pod.owner_kind in _TEMPLATED_OWNERS,
    launch=False,
    bind=Bind.NO,
    move=Move.WITH_NODE,
    keep=Keep.YES,
    code="node-name",
    why="has nodeName in its template, so it can run on no other node",
)
PINNED = PodKind("Pinned to a node", lambda pod: pod.constraints.is_pinned, launch=False, move=Move.WITH_NODE)
PINNED_WORKLOAD = PodKind(
    "Pinned workload",
    _is_pinned_workload,
    launch=False,
    move=Move.WITH_NODE,
    keep=Keep.UNTIL_REPLACEMENT,
    why="is pinned to this node, so it can run on no other",
)
RESOURCE_CLAIMS = PodKind(
    "Resource claims",
    lambda pod: pod.constraints.has_resource_claims,
    launch=False,
    bind=Bind.NO,
    keep=Keep.YES,
    code="resource-claims",
    why="has resource claims, and Rabbet cannot tell which nodes have devices for them",
)
GANG = PodKind(
    "Gang",
    lambda pod: pod.gang is not None,
    keep=Keep.UNTIL_REPLACEMENT,
    why="is in a gang, whose other pods may not run without it",
)
POD_GROUP = PodKind(
    "In a PodGroup", lambda pod: pod.gang is not None and pod.gang.source is not GangSource.ANNOTATION, bind=Bind.NO
)
STATIC = PodKind("Static", lambda pod: pod.is_mirror, launch=False, bind=Bind.NO, move=Move.NO)
DAEMON = PodKind(
    "DaemonSet", lambda pod: pod.owner_kind == "DaemonSet", launch=False, bind=Bind.NO, move=Move.WITH_NODE
)
BARE = PodKind("Bare", lambda pod: not pod.owner_kind)
JOB = PodKind("Job", lambda pod: pod.owner_kind == "Job")
GATED = PodKind("Gated", lambda pod: pod.is_gated, launch=False, bind=Bind.NO, move=Move.NO)
OTHER_SCHEDULER = PodKind(
    "Another scheduler's", lambda pod: pod.constraints.scheduler_name != DEFAULT_SCHEDULER, bind=Bind.IF_LISTED
)
TERMINATING = PodKind("Terminating", _is_terminating, launch=False, bind=Bind.NO, move=Move.NO)

KINDS = (
    *(TOLERATING, NODE_NAME, PINNED, PINNED_WORKLOAD, RESOURCE_CLAIMS, GANG, POD_GROUP, STATIC, DAEMON),
    *(BARE, JOB, GATED, OTHER_SCHEDULER, TERMINATING),
)

# These are asked of every pod in the cluster, so each question looks only at the rows that can change its answer.
_NOT_LAUNCHED = [kind for kind in KINDS if not kind.launch]
_NOT_BOUND = [kind for kind in KINDS if kind.bind is Bind.NO]
_NOT_MOVED = [kind for move in (Move.NO, Move.WITH_NODE) for kind in KINDS if kind.move is move]
_KEEPING = [kind for keep in (Keep.YES, Keep.UNTIL_REPLACEMENT) for kind in KINDS if kind.keep is keep]


def _first(kinds: list[PodKind], pod: Pod) -> PodKind | None:
    for kind in kinds:
        if kind.matches(pod):
            return kind
    return None


def may_launch_for(pod: Pod) -> bool:
    return _first(_NOT_LAUNCHED, pod) is None


def unplannable_kind(pod: Pod) -> PodKind | None:
    """The row for which the planner refuses a pending pod outright. A pinned pod is still tried on its one node."""
    return next((kind for kind in _NOT_LAUNCHED if kind.code and kind.matches(pod)), None)


def may_bind(pod: Pod, scheduler_names: Collection[str]) -> bool:
    return pod.constraints.scheduler_name in scheduler_names and _first(_NOT_BOUND, pod) is None


def how_to_move(pod: Pod) -> Move:
    kind = _first(_NOT_MOVED, pod)
    return kind.move if kind else Move.YES


def keeping_kind(pod: Pod) -> PodKind | None:
    """The row for which the pod keeps its node."""
    kind = _first(_KEEPING, pod)
    if kind is None or pod.belongs_to_node or TERMINATING.matches(pod):
        return None
    # A helper that serves one node needs no device and no gang on any other.
    is_helper = PINNED.matches(pod) and not PINNED_WORKLOAD.matches(pod)
    return None if is_helper else kind


def lone_pinned_pods(pods: Collection[Pod]) -> list[Pod]:
    """Of a node's pods, the bare pinned ones that have no pod to serve, and so must be the node's work themselves."""
    lone = [pod for pod in pods if PINNED.matches(pod) and BARE.matches(pod) and pod.is_active and not pod.is_mirror]
    if not lone or any(how_to_move(pod) is Move.YES for pod in pods):
        return []
    return [pod for pod in lone if not TOLERATING.matches(pod)]


def is_kept_by(pods: Collection[Pod]) -> bool:
    """Whether a node with these pods is safe from emptiness and consolidation."""
    return any(map(keeping_kind, pods)) or bool(lone_pinned_pods(pods))


def can_return(pod: Pod) -> bool:
    """Whether a pod like it can arrive on a node that is tainted for a drain."""
    return pod.has_node_name or TOLERATING.matches(pod)
