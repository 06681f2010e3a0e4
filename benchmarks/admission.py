"""How long the webhook takes to answer under load, and how much it slows an apply. Runs an API server and a webhook."""

import argparse
import base64
import http.client
import itertools
import json
import ssl
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.pod_reservation import Entry, PodReservation
from rabbet.kube.gates import STEERING_LEASE
from rabbet.sandbox.options import BARE
from testkit.driver import Cluster, example, pod, until
from testkit.good_manifests import GOOD
from testkit.manifest_builders import edited, node_class, pool

CLIENTS = 8
WARM_UP = 6
BYPASS = "example.com/bypass"
SAMPLES = {case.title: case.manifest for case in GOOD}


def review(new, old=None):
    group, _, version = new["apiVersion"].partition("/")
    request = {
        "uid": "benchmark",
        "kind": {"group": group, "version": version, "kind": new["kind"]},
        "operation": "UPDATE" if old else "CREATE",
        "userInfo": {"username": "benchmark"},
        "object": new,
        "oldObject": old,
    }
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def workload(sample_pool, sample_class, number):
    """Two creations, an edit of limits, two edits for which nodes are counted, and a refusal. No two are the same."""
    new_pool = edited(sample_pool, {"spec.template.metadata.labels.round": str(number)})
    new_class = edited(sample_class, {"spec.tags.round": str(number)})
    return [
        review(new_pool),
        review(new_class),
        review(edited(new_pool, {"spec.limits.cpu": 2000}), new_pool),
        review(new_pool, sample_pool),
        review(new_class, sample_class),
        review(edited(new_pool, {"spec.weight": 0, "spec.limit": {}})),
    ]


def pod_review(owner):
    new = pod("", labels={"app": owner})
    new["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}]
    request = {"uid": "benchmark", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "default"}
    return json.dumps({"request": request | {"object": new}}).encode()


def reserve_for(cluster, owner):
    """Stands in for the provisioner: a disruption's reservation, and the Lease without which no pod is gated."""
    now = datetime.now(UTC)
    reservation = PodReservation("drifted-1", now, now + timedelta(hours=1), (Entry("default", owner, {}, 1),))
    metadata = {"name": owner, "annotations": {names.RESERVATION: msgspec.json.encode(reservation).decode()}}
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    spec = {"nodeClassRef": reference, "requirements": []}
    cluster.apply({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec})
    lease = {"metadata": {"name": STEERING_LEASE}}
    lease["spec"] = {"leaseDurationSeconds": 3600, "renewTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"}
    cluster.request("POST", cluster.path("Lease", namespace="kube-system"), lease)


def report_pods(cluster, requests_each):
    """Every other pod is gated."""
    reserve_for(cluster, "reserved")
    until(lambda: b"patch" in post(connect(cluster), "/gate", pod_review("reserved")), "a pod to be gated")
    bodies = [pod_review("reserved"), pod_review("other")] * (CLIENTS * (WARM_UP + requests_each) // 2)
    report(
        cluster, "new pods (target: 1 ms of CPU)", "/gate", bodies, lambda at, answer: (b"patch" in answer) != at % 2
    )


def report_admission(cluster, title, samples, requests_each):
    rounds = range(CLIENTS * (WARM_UP + requests_each) // 6 + 1)
    bodies = [body for number in rounds for body in workload(*samples, number)]
    report(cluster, title, "/admit", bodies, lambda at, answer: (b'"allowed":false' in answer) == (at % 6 == 5))


def connect(cluster):
    authority = cluster.get("Secret", "rabbet-webhook-cert", "kube-system")["data"]["ca.crt"]
    context = ssl.create_default_context(cadata=base64.b64decode(authority).decode())
    return http.client.HTTPSConnection(urlsplit(cluster.url("webhook", "https")).netloc, context=context, timeout=60)


def post(connection, path, body):
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    assert response.status == 200
    return response.read()


def admission_seconds(cluster, path, bodies, is_expected):
    """Each client sends its next request as soon as it has an answer, on one connection as the API server does."""
    count, connections = len(bodies) // CLIENTS, [connect(cluster) for _ in range(CLIENTS)]

    def client(number):
        connection, seconds = connections[number], []
        for position in range(number * count, (number + 1) * count):
            began = time.perf_counter()
            assert is_expected(position, post(connection, path, bodies[position]))
            seconds.append(time.perf_counter() - began)
        connection.close()
        return seconds[WARM_UP:]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return sorted(itertools.chain(*clients.map(client, range(CLIENTS))))


def report(cluster, title, path, bodies, is_expected):
    cpu_before = cluster.metric("webhook", "process_cpu_seconds_total")
    seconds = admission_seconds(cluster, path, bodies, is_expected)
    cpu = (cluster.metric("webhook", "process_cpu_seconds_total") - cpu_before) / (len(seconds) + CLIENTS * WARM_UP)
    median, p99 = (1000 * seconds[int(len(seconds) * share)] for share in (0.5, 0.99))
    print(
        f"{title}, {len(seconds)} reviews from {CLIENTS} clients: median {median:.1f} ms, p99 {p99:.1f} ms "
        f"(target: 25), {1000 * cpu:.2f} ms of the webhook's CPU each"
    )


def let_some_bypass(cluster):
    """Objects with a label skip the webhook, so that both kinds of apply can take turns on one API server."""
    configuration = cluster.get("MutatingWebhookConfiguration", "rabbet")
    configuration["webhooks"][0]["objectSelector"] = {"matchExpressions": [{"key": BYPASS, "operator": "DoesNotExist"}]}
    cluster.request("PUT", cluster.path("MutatingWebhookConfiguration", "rabbet"), configuration)
    probes = (pool({"metadata": {"name": f"probe-{number}", "labels": {BYPASS: ""}}}) for number in itertools.count())
    until(lambda: "annotations" not in cluster.apply(next(probes))["metadata"], "the selector to take effect")


def apply_seconds(apply, rounds):
    """The median with the webhook, and without."""
    seconds = {"reviewed": [], "bypassed": []}
    for number, name in itertools.product(range(rounds), seconds):
        metadata = {"name": name, "labels": {BYPASS: ""} if name == "bypassed" else {}}
        manifest = edited(SAMPLES["full pool"], {"metadata": metadata, "spec.limits.cpu": 1000 + number})
        began = time.perf_counter()
        apply(manifest)
        seconds[name].append(time.perf_counter() - began)
    return [statistics.median(each) for each in seconds.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=500, help="For each client.")
    parser.add_argument("--applies", type=int, default=40, help="With the webhook, and as many without.")
    arguments = parser.parse_args()
    with Cluster.start_temporary(replace(BARE, programs=("webhook",))) as cluster:
        cluster.apply(node_class())
        report_pods(cluster, arguments.requests)
        first = {manifest["kind"]: manifest for manifest in example()}
        report_admission(cluster, "the first example", (first["NodePool"], first["EC2NodeClass"]), arguments.requests)
        report_admission(cluster, "every field set", (SAMPLES["full pool"], SAMPLES["full class"]), arguments.requests)
        let_some_bypass(cluster)
        for title, apply in {
            "kubectl apply": lambda manifest: cluster.kubectl("apply", "-f", "-", stdin=json.dumps(manifest)),
            "its API call alone": cluster.apply,
        }.items():
            reviewed, bypassed = apply_seconds(apply, arguments.applies)
            print(
                f"{title}: {1000 * reviewed:.1f} ms with the webhook, {1000 * bypassed:.1f} ms without, "
                f"ratio {reviewed / bypassed:.2f}{' (target: 1.5)' if title.startswith('kubectl') else ''}"
            )


if __name__ == "__main__":
    main()
