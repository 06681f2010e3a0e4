"""The answer of `rabbet why pod`: where a pod will run, or why it is unschedulable."""

import difflib
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.gang import Gang
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import GATED, Keep, keeping_kind, unplannable_kind
from rabbet.api.karpenter.gang_launch import unfinished_launch
from rabbet.api.karpenter.nodeclaim import LAUNCHED, NodeClaim
from rabbet.api.meta import find_condition
from rabbet.api.resources import CPU, MEMORY, PODS, readable_amount
from rabbet.api.selectors import ANY_NODE, NodeTerm
from rabbet.api.taints import CORDONED, first_untolerated
from rabbet.kube.client import ApiError, Client
from rabbet.kube.gates import LONGEST_GATE
from rabbet.planner.plan import plan
from rabbet.planner.result import NewNode
from rabbet.planner.scheduler_refusals import as_believed
from rabbet.reports.cluster_view import ClusterView, Freshness
from rabbet.reports.errors import ReportError
from rabbet.reports.events import latest_event
from rabbet.reports.plan import Reason
from rabbet.reports.wording import counted, hourly, span
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.reservations import is_kept
from rabbet.scheduling.snapshot import StateNode
from rabbet.scheduling.volumes import mounts_of


class PodState(StrEnum):
    BOUND = "bound"
    FINISHED = "finished"
    GATED = "gated"
    DAEMON = "daemon"
    PREEMPTING = "preempting"
    RESERVED = "reserved"
    FITS_EXISTING = "fits-existing"
    NEEDS_NODE = "needs-node"
    UNSCHEDULABLE = "unschedulable"


class PodAnswer(Struct, rename="camel", kw_only=True):
    pod: str = ""
    state: PodState
    summary: str
    needs: list[str] = []
    gang: str | None = None
    node: str | None = None
    waiting_for: list[str] = []
    pools: list[Reason] = []
    existing_nodes: dict[str, int] = {}
    """How many refuse it, by the reason's code."""
    fix: str | None = None
    last_objection: str | None = None
    created_at: datetime | None = None
    data: Freshness | None = None

    @property
    def is_pending(self) -> bool:
        return self.state not in (PodState.BOUND, PodState.FINISHED)


def find_pod(view: ClusterView, name: str, namespace: str) -> Pod:
    pods = {pod.meta.key: pod for pod in view.objects.pods}
    key = name if "/" in name else f"{namespace}/{name}"
    # As `kubectl get -o name` writes it.
    found = pods.get(key) or (pods.get(namespace + name.removeprefix("pod")) if name.startswith("pod/") else None)
    if found is None:
        bare = key.partition("/")[2]
        near = [each for each, pod in pods.items() if pod.workload == key or pod.meta.name == bare]
        near = sorted(near, key=lambda each: bool(pods[each].node_name))
        near = near or difflib.get_close_matches(key, [each for each in pods if each[:3] == key[:3]][:5000], 1, 0.85)
        raise ReportError(f"there is no pod {key}" + (f"; did you mean {near[0]}?" if near else ""))
    return found


def last_objection(client: Client, pod: Pod) -> str | None:
    """The provisioner's last Event on the pod. It may be backing off, as after launches that did not help."""
    try:
        latest = latest_event(client, pod.meta, "FailedScheduling")
    except ApiError:
        return None
    return f"{latest.message} (at {latest.at:%H:%M:%S} UTC)" if latest else None


def explain_pod(pod: Pod, view: ClusterView, objection: str | None = None) -> PodAnswer:
    answer = _settled(pod, view) or _reserved(pod, view) or _planned(pod, view)
    if answer.state is PodState.NEEDS_NODE:
        answer.last_objection = objection
    if pod.gang:
        answer.gang = pod.gang.title
        answer.waiting_for += _gang_waits(pod.gang, answer, view) if answer.is_pending else ()
    needs = list(_needs(pod, view))
    return replace(answer, pod=pod.meta.key, needs=needs, created_at=pod.meta.created_at, data=view.freshness)


def _gang_waits(gang: Gang, answer: PodAnswer, view: ClusterView) -> Iterator[str]:
    launches = {each for claim in view.objects.claims if (each := unfinished_launch(claim)) and each.gang == gang.key}
    for launch in launches:
        launched = sum(claim.is_launched and unfinished_launch(claim) == launch for claim in view.objects.claims)
        yield f"instances for all {launch.nodes} nodes of gang {gang.title}, of which {launched} have one"
    if 0 < gang.present < gang.size:
        yield f"{counted(gang.size - gang.present, 'more pod')} of gang {gang.title}"
    if any(each.code == "gang-no-zone" for each in answer.pools):
        yield f"one zone with capacity for the whole of gang {gang.title}"


def _needs(pod: Pod, view: ClusterView) -> Iterator[str]:
    requests = pod.constraints.requests
    for name in sorted(requests.keys() - {PODS}, key=lambda each: (each not in (CPU, MEMORY), each)):
        yield f"{readable_amount(name, requests[name])} {'CPU' if name == CPU else name}"
    if pod.constraints.node_terms != ANY_NODE and pod.constraints.node_terms:
        yield _either(pod.constraints.node_terms)
    for mount in mounts_of(pod, view.objects.storage):
        if mount.node_terms not in ((), ANY_NODE):
            yield f"{_either(mount.node_terms)} (for volume claim {mount.claim})"


def _either(terms: tuple[NodeTerm, ...]) -> str:
    return " or ".join(str(term.labels & term.fields) or "any node" for term in terms)


def _settled(pod: Pod, view: ClusterView) -> PodAnswer | None:
    """The answer for a pod that needs nothing from an autoscaler."""
    if pod.is_finished or (pod.meta.is_deleting and not pod.node_name):
        how = f"has ended ({pod.phase})" if pod.is_finished else "is being deleted"
        return PodAnswer(state=PodState.FINISHED, summary=f"It {how}, and needs no node.")
    if pod.node_name:
        host = view.hosts.get(pod.node_name)
        summary = f"It is on {view.describe(host) if host else f'{pod.node_name}, a node that is gone'}."
        if host and host.is_leaving:
            summary += " That node is leaving."
        elif pod.phase == "Pending":
            summary += " Its containers have not started; `kubectl describe pod` says why."
        if host and host.claim and not host.is_leaving and (kind := keeping_kind(pod)):
            until = " until that drifts or expires" if kind.keep is Keep.UNTIL_REPLACEMENT else ""
            summary += f" It keeps its node{until}, because it {kind.why}."
        return PodAnswer(state=PodState.BOUND, summary=summary, node=pod.node_name)
    if pod.nominated_node and pod.nominated_node == pod.meta.annotations.get(names.NOMINATED):
        summary = f"A disruption has reserved capacity for it on {pod.nominated_node}, which the scheduler tries first."
        waits = ["Rabbet to lift its scheduling gate" if pod.is_gated else "the scheduler"]
        return PodAnswer(state=PodState.RESERVED, summary=summary, node=pod.nominated_node, waiting_for=waits)
    if pod.awaits_nomination:
        summary = "Rabbet has gated it, to steer it to capacity that a disruption has reserved."
        waits = [f"Rabbet to lift the gate, within {span(LONGEST_GATE)}; if Rabbet is down, run `rabbet ungate`"]
        return PodAnswer(state=PodState.GATED, summary=summary, waiting_for=waits)
    if GATED.matches(pod):
        return PodAnswer(state=PodState.GATED, summary="It has scheduling gates. No node is launched until they go.")
    if pod.belongs_to_node:
        return _daemon(pod, view)
    if pod.nominated_node:
        summary = f"The scheduler is preempting pods on {pod.nominated_node} to free capacity for it."
        return PodAnswer(state=PodState.PREEMPTING, summary=summary, node=pod.nominated_node)
    return None


def _daemon(pod: Pod, view: ClusterView) -> PodAnswer:
    summary = "It belongs to a DaemonSet, so it can run on one node only, and no node is launched for it."
    terms = [term for term in pod.constraints.node_terms if term.fields]
    name = next((name for name in view.hosts if any(t.fields.matches({"metadata.name": name}) for t in terms)), None)
    refusal = Filters(replace(view.snapshot, daemon_sets=())).refusal(pod, name) if name else None
    waits = [f"a change on {name}: the pod {refusal.message}"] if refusal else []
    return PodAnswer(state=PodState.DAEMON, summary=summary, node=name, waiting_for=waits)


def _reserved(pod: Pod, view: ClusterView) -> PodAnswer | None:
    host = next((host for host in view.snapshot.hosts if any(each is pod for each in host.pods)), None)
    if host is None:
        return None
    summary = f"Capacity is reserved for it on {view.describe(host)}."
    return PodAnswer(state=PodState.RESERVED, summary=summary, node=host.name, waiting_for=_waits(pod, host, view))


def _waits(pod: Pod, host: StateNode, view: ClusterView) -> list[str]:
    if host.node is None and host.claim:
        return [_wait_for_instance(host.claim, view.now)]
    waits = list(_waits_for_node(pod, host.node)) if host.node else []
    return waits or [
        "the binder" if host.node and host.node.is_held else f"the scheduler {pod.constraints.scheduler_name}"
    ]


def _wait_for_instance(claim: NodeClaim, now: datetime) -> str:
    if claim.is_launched:
        since = claim.true_since(LAUNCHED)
        launched = f" (launched {span(now - since)} ago)" if since else ""
        return f"instance {claim.provider_id.rpartition('/')[2]} to boot and join{launched}"
    condition = find_condition(claim.conditions, LAUNCHED)
    return "EC2 to launch the instance" + (f": {condition.message}" if condition and condition.message else "")


def _waits_for_node(pod: Pod, node: Node) -> Iterator[str]:
    if not node.is_ready:
        yield "the node to become Ready"
    for taint in node.taints:
        if not taint.is_same_kind(CORDONED) and first_untolerated([taint], pod.constraints.tolerations):
            yield f"the taint {taint} to be removed"
    for name in pod.constraints.requests.lacking_in(node.allocatable):
        yield f"the node to advertise {name}"


def _planned(pod: Pod, view: ClusterView) -> PodAnswer:
    """Plans the pod with the other pending pods, which share its nodes and its NodePool's limits."""
    snapshot = view.snapshot
    if not any(each is pod for each in snapshot.pending):
        snapshot = replace(snapshot, pending=(*snapshot.pending, pod))
    snapshot, key = as_believed(pod, snapshot, view.now), pod.meta.key
    pod = next(each for each in snapshot.pending if each.meta.key == key)
    made = plan(snapshot, view.options)
    for name, pods in made.existing.items():
        if any(each.meta.key == key for each in pods):
            host = view.hosts[name]
            summary = f"It fits on {view.describe(host)}, so no node is launched for it."
            if pod.is_unschedulable and not is_kept(host):
                summary += " If the scheduler goes on refusing it, `kubectl describe pod` says why."
            waits = _waits(pod, host, view)
            return PodAnswer(state=PodState.FITS_EXISTING, summary=summary, node=name, waiting_for=waits)
    for node in made.nodes:
        if any(each.meta.key == key for each in node.pods):
            return _new_node(pod, node, view)
    refusals = next(each.refusals for each in made.unplaced if any(one.meta.key == key for one in each.pods))
    return _unplaced(pod, refusals, view)


def _new_node(pod: Pod, node: NewNode, view: ClusterView) -> PodAnswer:
    offering = node.offering
    summary = f"NodePool {node.pool.name} can launch a node for it: {node.instance_type.name} {offering.capacity_type}"
    summary += f" in {offering.zone} at {hourly(offering.price)} an hour"
    summary += f", shared with {counted(len(node.pods) - 1, 'other pod')}." if len(node.pods) > 1 else "."
    if not pod.is_unschedulable:
        wait = (
            f"the scheduler {pod.constraints.scheduler_name} to find it unschedulable; until then no node is launched"
        )
    elif view.leader is None:
        wait = "a provisioner, and none is leading; run `rabbet doctor`"
    else:
        wait = f"{view.leader}'s next plan"
    return PodAnswer(state=PodState.NEEDS_NODE, summary=summary, waiting_for=[wait])


def _unplaced(pod: Pod, refusals: tuple[Refusal, ...], view: ClusterView) -> PodAnswer:
    filters, existing = Filters(view.snapshot), dict[str, int]()
    # Of a pod that is refused for its kind, the filters cannot tell which nodes would take it.
    hosts = () if unplannable_kind(pod) else view.snapshot.hosts
    for host in hosts:
        refusal = filters.refusal(pod, host.name)
        code = refusal.code if refusal else "leaving" if host.is_leaving else "not-ready"
        existing[code] = existing.get(code, 0) + 1
    is_temporary = any(refusal.is_temporary for refusal in refusals)
    return PodAnswer(
        state=PodState.UNSCHEDULABLE,
        summary="No node can be launched for it " + ("just now." if is_temporary else "until something is changed."),
        pools=[Reason.of(refusal) for refusal in refusals],
        existing_nodes=dict(sorted(existing.items(), key=lambda item: -item[1])),
        fix=next((refusal.hint for refusal in refusals if refusal.hint), None),
    )
