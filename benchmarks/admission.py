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
from urllib.parse import urlsplit

from msgspec.structs import replace

from rabbet.sandbox.options import BARE
from testkit.driver import Cluster, example, until
from testkit.manifest_builders import edited, node_class, pool
from testkit.manifest_table import GOOD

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


def admission_seconds(cluster, samples, requests_each):
    """Each client sends its next request as soon as it has an answer, on one connection as the API server does."""
    authority = cluster.get("Secret", "rabbet-webhook-cert", "kube-system")["data"]["ca.crt"]
    context = ssl.create_default_context(cadata=base64.b64decode(authority).decode())
    address = urlsplit(cluster.url("webhook", "https")).netloc
    count = WARM_UP + requests_each
    bodies = [body for number in range(CLIENTS * count // 6 + 1) for body in workload(*samples, number)]

    def client(number):
        connection, seconds = http.client.HTTPSConnection(address, context=context, timeout=60), []
        for position in range(number * count, (number + 1) * count):
            began = time.perf_counter()
            connection.request("POST", "/admit", bodies[position], {"Content-Type": "application/json"})
            response = connection.getresponse()
            assert (response.status, b'"allowed":false' in response.read()) == (200, position % 6 == 5)
            seconds.append(time.perf_counter() - began)
        connection.close()
        return seconds[WARM_UP:]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return sorted(itertools.chain(*clients.map(client, range(CLIENTS))))


def report_admission(cluster, title, samples, requests_each):
    cpu_before = cluster.metric("webhook", "process_cpu_seconds_total")
    seconds = admission_seconds(cluster, samples, requests_each)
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
