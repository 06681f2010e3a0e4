from datetime import UTC, datetime

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import NodeClaim, Planned
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.meta import Meta
from rabbet.sandbox.story import Narrator, Scene

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PENDING = decode_pod(b'{"metadata": {}, "spec": {"containers": []}}')
PODS = tuple(replace(PENDING, meta=Meta(name, uid=name), is_unschedulable=True) for name in "ab")
CLAIMS = tuple(
    NodeClaim(
        Meta(f"claim-{pod.meta.name}"),
        planned=Planned("t3.small", "ap-northeast-2a", "on-demand", 0.026),
        reservation=PodReservation.of("plan", [pod], NOW, NOW),
    )
    for pod in PODS
)


def told(narrator, scene):
    return [line.text for line in narrator.lines(scene)]


def test_a_plan_is_told_once_and_whole_although_its_claims_arrive_one_by_one():
    narrator = Narrator(replicas=2)

    assert told(narrator, Scene(PODS, CLAIMS[:1])) == ["2 pods pending: no node has free capacity"]
    assert told(narrator, Scene(PODS, CLAIMS)) == ["Plan: 2 x t3.small, for an estimated $0.0520 an hour"]
    assert told(narrator, Scene(PODS, CLAIMS)) == []


def test_a_bind_is_credited_to_whoever_made_it():
    ours, theirs = (replace(pod, node_name="ip-1.internal", is_unschedulable=False) for pod in PODS)
    ours = replace(ours, meta=replace(ours.meta, annotations={names.BOUND_BY: "rabbet"}))
    claim = replace(CLAIMS[0], provider_id="aws:///ap-northeast-2a/i-1")
    scene = Scene((ours, theirs), (claim,), (Node(Meta("ip-1.internal"), claim.provider_id),))

    assert told(Narrator(replicas=2), scene)[-2:] == [
        "1 pod bound to ip-1 by Rabbet's binder",
        "1 pod bound to ip-1 by kube-scheduler",
    ]


def test_an_instance_is_called_terminated_only_when_ec2_says_so():
    narrator = Narrator(replicas=2)
    narrator.lines(Scene(claims=CLAIMS[:1], running_instances=frozenset({"i-1"})))
    leaked = Scene(running_instances=frozenset({"i-1"}))

    assert told(narrator, leaked) == []
    assert not leaked.is_empty
    assert told(narrator, Scene()) == ["Terminated i-1"]
