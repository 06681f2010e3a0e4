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
from tests.live.driver import Cluster, until
from tests.manifest_table import GOOD, edited, node_class, pool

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


def workload(number):
    """Manifests with every field set: created, edited harmlessly, edited so that nodes are counted, and refused."""
    full_pool = edited(SAMPLES["full pool"], {"spec.template.metadata.labels.round": str(number)})
    full_class = edited(SAMPLES["full class"], {"spec.tags.round": str(number)})
    return [
        review(full_pool),
        review(edited(SAMPLES["full old pool"], {"spec.limits.cpu": 1000 + number})),
        review(full_class),
        review(edited(full_pool, {"spec.weight": 20}), full_pool),
        review(edited(full_class, {"spec.tags.team": "web"}), full_class),
        review(edited(full_pool, {"spec.weight": 0, "spec.limit": {}})),
    ]


def admission_seconds(cluster, requests_each):
    """Each client sends its next request as soon as it has an answer, on one connection as the API server does."""
    authority = cluster.get("Secret", "rabbet-webhook-cert", "kube-system")["data"]["ca.crt"]
    context = ssl.create_default_context(cadata=base64.b64decode(authority).decode())
    address = urlsplit(cluster.url("webhook", "https")).netloc
    count = WARM_UP + requests_each
    bodies = [body for number in range(CLIENTS * count // 6 + 1) for body in workload(number)]

    def client(number):
        connection, seconds = http.client.HTTPSConnection(address, context=context, timeout=60), []
        for body in bodies[number * count : (number + 1) * count]:
            began = time.perf_counter()
            connection.request("POST", "/admit", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            assert (response.status, b'"allowed"' in response.read()) == (200, True)
            seconds.append(time.perf_counter() - began)
        connection.close()
        return seconds[WARM_UP:]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return sorted(itertools.chain(*clients.map(client, range(CLIENTS))))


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
        cpu_before = cluster.metric("webhook", "process_cpu_seconds_total")
        seconds = admission_seconds(cluster, arguments.requests)
        cpu = cluster.metric("webhook", "process_cpu_seconds_total") - cpu_before
        median, p99 = (1000 * seconds[int(len(seconds) * share)] for share in (0.5, 0.99))
        print(f"{len(seconds)} reviews from {CLIENTS} clients: median {median:.1f} ms, p99 {p99:.1f} ms (target: 25)")
        print(f"webhook CPU for each: {1000 * cpu / (len(seconds) + CLIENTS * WARM_UP):.2f} ms")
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
