import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import jsonpatch
import pytest

from rabbet.api import names
from rabbet.api.karpenter.pod_reservation import RESERVATION, Entry, PodReservation
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.gates import STEERING_LEASE
from rabbet.serving.json_app import new_app
from webhook.app import add_pod_route, shortcut_pod_route
from webhook.pod_gate import PodGate, decode_pod_request


def record(informer, spec, **metadata):
    informer.record(informer.kind.decode(json.dumps({"metadata": {"resourceVersion": "1", **metadata}, "spec": spec})))
    informer._synced.set()


def admitted(*, plan="drifted-1", expires_in=60, renewed_ago=0, standby=None, owner="web", labels=None, **spec):
    gate, now = PodGate(None, EC2_NODE_CLASS, "system", SimpleNamespace(reason=standby)), datetime.now(UTC)
    reservation = PodReservation(plan, now, now + timedelta(seconds=expires_in), (Entry("default", "web", {}, 1),))
    record(gate.claims, {"nodeClassRef": {"name": "default"}}, name="a", annotations=RESERVATION.patch(reservation))
    renewed = now - timedelta(seconds=renewed_ago)
    record(gate.leases, {"renewTime": renewed.isoformat()}, name=STEERING_LEASE, namespace="system")
    metadata = {"ownerReferences": [{"kind": "ReplicaSet", "uid": owner, "controller": True}]}
    pod = {"metadata": metadata | ({"labels": labels} if labels else {}), "spec": spec}
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "default", "object": pod}
    response = gate.answer(decode_pod_request(json.dumps({"request": request})))["response"]
    assert response["allowed"]
    return jsonpatch.apply_patch(pod, json.loads(response.get("patch", "[]")))


@pytest.mark.parametrize("labels", [{}, {"app": "web"}])
def test_a_pod_whose_owner_has_a_disruptions_reservation_is_gated_and_labelled(labels):
    pod = admitted(labels=labels)
    assert pod["spec"]["schedulingGates"] == [{"name": names.STEERING_GATE}]
    assert pod["metadata"]["labels"] == {**labels, names.GATED: "true"}


@pytest.mark.parametrize(
    "case",
    [
        {"owner": "other"},
        {"plan": "provisioned-1"},
        {"expires_in": -1},
        {"renewed_ago": 60},
        {"standby": "Karpenter runs"},
        {"nodeName": "a"},
        {"schedulerName": "second"},
        {"schedulingGates": [{"name": "theirs"}]},
        {"labels": {"app.kubernetes.io/name": "rabbet"}},
    ],
    ids=str,
)
def test_no_other_pod_is_gated(case):
    assert names.GATED not in admitted(**case)["metadata"].get("labels", {})


@pytest.mark.parametrize("routes", [[add_pod_route], [add_pod_route, shortcut_pod_route]])
def test_a_review_is_answered_and_anything_else_is_a_bad_request(routes):
    app = new_app(__name__, largest_body=1000)
    for add in routes:
        add(app, PodGate(None, EC2_NODE_CLASS, "system", SimpleNamespace(reason=None)))
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": {"metadata": {}}}
    assert app.test_client().post("/gate", json={"request": request}).json["response"] == {"uid": "1", "allowed": True}
    assert app.test_client().post("/gate", json={"request": {}}).status_code == 400
