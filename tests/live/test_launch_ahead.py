"""Launching ahead, with the real controller manager, quota admission and a webhook that injects a sidecar."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rabbet.sandbox.layout import HOST
from testkit.driver import condition, deployment, pod_spec, until
from testkit.manifests import node_class, node_pool

pytestmark = pytest.mark.sandbox(register_extender=False, settings={"REPLAN_INTERVAL": "1s", "CANCEL_AFTER": "2s"})
SIDECAR = pod_spec("400m")["containers"][0] | {"name": "proxy"}


class Injector(BaseHTTPRequestHandler):
    """Answers only while its server is open, so that the test decides when pods are created."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.is_open.wait(30)
        patch = base64.b64encode(json.dumps([{"op": "add", "path": "/spec/containers/-", "value": SIDECAR}]).encode())
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": answer | {"patch": patch.decode()}}).encode())


@pytest.fixture
def admission(cluster):
    """An Event. While it is clear, no pod is created."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.layout.pki / "apiserver.crt", cluster.layout.pki / "apiserver.key")
    with ThreadingHTTPServer((HOST, 0), Injector) as server:
        server.socket, server.is_open = tls.wrap_socket(server.socket, server_side=True), threading.Event()
        server.is_open.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {
            "name": "sidecar.example.test",
            "clientConfig": {
                "url": f"https://{HOST}:{server.server_port}",
                "caBundle": base64.b64encode(cluster.layout.ca_file.read_bytes()).decode(),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        cluster.apply({**kind, "metadata": {"name": "sidecar"}, "webhooks": [hook]})
        probe = {"metadata": {"name": "probe"}, "spec": pod_spec()}
        path = f"{cluster.path('Pod')}?dryRun=All"
        until(lambda: len(cluster.request("POST", path, probe)["spec"]["containers"]) == 2, "sidecars to be injected")
        yield server.is_open
        server.is_open.set()
        cluster.delete(kind["kind"], "sidecar")
        cluster.delete("ResourceQuota", "team", "default")
        server.shutdown()


def set_quota(cluster, cpu):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "default"}}
    cluster.apply({**quota, "spec": {"hard": {"requests.cpu": cpu}}})
    until(lambda: cluster.get("ResourceQuota", "team")["status"].get("hard") == {"requests.cpu": cpu}, "the quota")


def test_nodes_come_before_the_pods_that_a_quota_admits_with_their_sidecars_and_go_if_the_count_falls(
    cluster, admission
):
    # With its sidecar a pod asks for 900m, so two fill a node and the quota admits eight.
    set_quota(cluster, "7500m")
    cluster.apply(node_class(), node_pool(types=["m5.large"]), deployment("web", 1, cpu="500m"))
    cluster.wait_running("web", 1)

    admission.clear()
    cluster.scale("web", 20)
    until(lambda: len(cluster.instances()) >= 4, "nodes to be launched ahead")
    assert len(cluster.pods("web")) == 1
    admission.set()
    cluster.wait_running("web", 8)
    assert len(cluster.ec2.instances()) == 4
    (event,) = cluster.events("LaunchingAhead")
    assert "for 7 pod(s)" in event["message"]

    cluster.scale("web", 8)
    until(lambda: not condition(cluster.list("ReplicaSet")[0], "ReplicaFailure"), "the ReplicaSet to catch up")
    set_quota(cluster, "100")
    cluster.fault("never-joins")
    admission.clear()
    cluster.scale("web", 12)
    until(lambda: len(cluster.instances()) == 6, "two more nodes to be launched ahead")
    cluster.scale("web", 8)
    cluster.wait_matched(4)
    assert len(cluster.ec2.instances()) == 6
    until(lambda: len(cluster.events("Cancelled")) == 2, "both to be reported as cancelled")
