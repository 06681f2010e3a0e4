"""The planner and the filters against the real kube-scheduler.

Pods are created as they were planned, unedited. The scheduler hands a filter extender every node that passed its own
filters, so each pod yields its verdict on every node, to compare with the checker's in both directions. The extender
then pins the pod. Cases take turns, because any node at all is a domain to a spread constraint.

    SEEDS=17 pytest tests/live/test_against_scheduler.py -k agrees      # or a range, such as 200-1999
"""

import itertools
import json
import os
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from rabbet.api.core.pod import decode_pod
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.scheduling.bind_order import binding_order
from rabbet.scheduling.filters import Filters
from testkit.driver import condition, until
from tests.live.scheduling_cases import RACK, SHARED_OBJECTS, TYPES, decoded, make_case

# The first two wait for a controller manager, which does not run here. The rest only cost time.
_ADMISSION_OFF = "ServiceAccount,TaintNodesByCondition,LimitRanger,ResourceQuota,PodSecurity"
_FLAGS = [f"--disable-admission-plugins={_ADMISSION_OFF}", "--enable-priority-and-fairness=false"]
pytestmark = pytest.mark.sandbox(flags={"kube-apiserver": _FLAGS})


class DisagreementError(AssertionError):
    pass


@dataclass
class Question:
    expected: set
    pin: str | None
    passed: set | None = None
    asked: threading.Event = field(default_factory=threading.Event)


class FilterExtender(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = self.server.questions.pop(request["Pod"]["metadata"]["name"], None)
        allowed = []
        if question:
            question.passed = set(request["NodeNames"])
            allowed = [question.pin] if question.pin and question.passed == question.expected else []
            question.asked.set()
        body = json.dumps({"NodeNames": allowed}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Trial:
    """Plays cases on the cluster, and counts what it has compared."""

    _attempts = itertools.count()

    def __init__(self, cluster, questions, prefix, patience=20):
        self.cluster, self.questions, self.prefix, self.patience = cluster, questions, prefix, patience
        self.seen = Counter()

    def play(self, seed, make_plan=plan):
        case, chooser = make_case(seed, self.prefix), random.Random(seed)
        planned = make_plan(case.snapshot(), Options())
        placements = [(pod, host) for host, pods in planned.existing.items() for pod in pods]
        for index, node in enumerate(planned.nodes):
            name = f"{case.prefix}-new{index}"
            kind, labels = launched(node, chooser) if seed % 2 else (node.instance_type, node.labels)
            case.add_node(name, labels, kind, node.pool.taints)
            placements += [(pod, name) for pod in node.pods]
        # The DaemonSets' pods are all on their nodes by now.
        snapshot = replace(case.snapshot(), daemon_sets=())
        order = binding_order(Filters(snapshot), placements)
        manifests = {each["metadata"]["name"]: each for each in case.pending}
        filters = Filters(snapshot)
        try:
            self._install(case)
            for pod, host, *_ in (*order.ready, *order.waiting):
                self._schedule(case, filters, manifests.pop(pod.meta.name), host)
            self.seen["planned"] += len(placements)
            self.seen["unplaced"] += len(manifests)
            for manifest in [*chooser.sample(list(manifests.values()), min(2, len(manifests))), *case.latecomers]:
                self._schedule(case, filters, manifest, None)
        finally:
            self.cluster.delete("Node")

    def _install(self, case):
        for name, labels in case.namespaces.items():
            self.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        for name, limits in case.attach_limits.items() if case.storage else ():
            drivers = [{"name": key, "nodeID": name, "allocatable": {"count": most}} for key, most in limits.items()]
            csi_node = {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}}
            self.cluster.create({**csi_node, "spec": {"drivers": drivers}})
        for manifest in (*case.storage, *case.nodes, *case.running):
            self.cluster.create(manifest)

    def _schedule(self, case, filters, manifest, planned_host):
        """A pod with no planned host goes to any that takes it, which leads on to states that no plan makes."""
        pod = decoded(decode_pod, manifest)
        refusals = {name: filters.refusal(pod, name) for name in case.attach_limits}
        fitting = {name for name, refusal in refusals.items() if not refusal}
        host = planned_host or min(fitting, default=None)
        deadline = time.monotonic() + self.patience
        while True:
            passed, stored, told = self._ask(manifest, Question(fitting, host if host in fitting else None))
            # The scheduler learns of nodes, volumes and pods on separate watches, and may not have caught up.
            if passed == fitting or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if planned_host and planned_host not in passed:
            raise DisagreementError(
                f"the scheduler refuses {pod.meta.name} on {planned_host}, its planned node. {told}"
            )
        if passed != fitting:
            differing = {name: refusals.get(name) or "fits" for name in sorted(passed ^ fitting)}
            raise DisagreementError(f"of {pod.meta.name} the checker says {differing}; the scheduler does not. {told}")
        # The API server fills in requests and merges label keys, and both forms must read the same.
        as_stored = decoded(decode_pod, stored)
        assert as_stored.constraints.requests == pod.constraints.requests
        assert {name for name in refusals if not filters.refusal(as_stored, name)} == fitting
        self.seen.update(refusal.code if refusal else "fits" for refusal in refusals.values())
        if host:
            filters.place(as_stored, host)

    def _ask(self, manifest, question):
        """The nodes that pass the scheduler's filters, the pod as stored, and the scheduler's words if none passes."""
        name, namespace = f"{manifest['metadata']['name']}-{next(self._attempts)}", manifest["metadata"]["namespace"]
        self.questions[name] = question
        stored = self.cluster.create({**manifest, "metadata": {**manifest["metadata"], "name": name}})
        told, deadline = "", time.monotonic() + 120
        # An extender is not called when no node passes.
        while not told and not question.asked.wait(0.2 if question.expected else 0.01):
            told = condition(self.cluster.get("Pod", name, namespace), "PodScheduled").get("message", "")
            assert time.monotonic() < deadline, f"the scheduler never looked at {name}"
        self.questions.pop(name, None)
        if not (question.pin and question.passed == question.expected):
            self.cluster.delete("Pod", name, namespace, grace_seconds=0)
        return question.passed or set(), stored, told


def launched(node, chooser):
    """Any of the types and offerings that the claim allows, since the fleet may launch any of them."""
    custom = {RACK: node.labels[RACK]} if RACK in node.labels else {}
    options = [
        (kind, labels)
        for kind in TYPES
        for offering in kind.offerings
        if node.requirements.matches(labels := node_labels(node.pool, kind, offering, custom))
    ]
    return chooser.choice(options)


@pytest.fixture(scope="module")
def scheduler(control_plane):
    """Gives the questions that the extender is waiting to be asked, by pod name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FilterExtender) as server:
        server.questions = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        extender = {"urlPrefix": f"http://127.0.0.1:{server.server_port}", "filterVerb": "filter"}
        config = {
            "clientConnection": {"qps": 5000, "burst": 5000},
            "extenders": [{**extender, "nodeCacheCapable": True, "httpTimeout": "60s"}],
            "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}}],
        }
        control_plane.configure(scheduler=True, register_extender=False, scheduler_config=config)
        control_plane.apply(SHARED_OBJECTS)
        # Its Events would be a third of all the writes.
        rules = control_plane.get("ClusterRole", "system:kube-scheduler")["rules"]
        quiet = [rule for rule in rules if rule["resources"] != ["events"]]
        control_plane.patch("ClusterRole", "system:kube-scheduler", {"rules": quiet})
        yield server.questions
        server.shutdown()


def test_the_scheduler_agrees_with_every_plan_and_every_refusal(control_plane, scheduler):
    first, _, last = os.environ.get("SEEDS", "0-199").partition("-")
    seeds = range(int(first), int(last or first) + 1)
    trial, failures = Trial(control_plane, scheduler, "case"), []
    for seed in seeds:
        try:
            trial.play(seed)
        except DisagreementError as error:
            failures.append(f"seed {seed}: {error}")
            trial.patience = 1
    print(dict(trial.seen))
    assert not failures, "\n".join(failures)

    def all_bound():
        # Nothing provisions volumes here, so a pod with an unbound claim is accepted and then waits.
        unbound = control_plane.list("Pod", fields="spec.nodeName=")
        return not [pod for pod in unbound if "volumes" not in pod["spec"]]

    until(all_bound, "the scheduler to bind the pods that it accepted")
    if len(seeds) >= 200:
        codes = ["taint", "node-affinity", "resources", "host-port", "spread", "pod-affinity", "pod-anti-affinity"]
        codes += ["volume-topology", "volume-in-use", "volume-unusable", "attach-limit"]
        assert [code for code in codes if not trial.seen[code]] == []
        assert trial.seen["planned"] > max(4 * len(seeds), trial.seen["unplaced"])


def first_disagreement(trial, make_plan=plan):
    def spreads_much(case):
        return sum("DoNotSchedule" in str(each["spec"]) for each in case.pending) > len(case.pending) * 0.7

    for seed in itertools.islice((seed for seed in itertools.count() if spreads_much(make_case(seed))), 30):
        try:
            trial.play(seed, make_plan)
        except DisagreementError as error:
            return str(error)
    return "none"


def test_a_plan_that_crowds_its_pods_together_is_caught(control_plane, scheduler):
    def crowded(snapshot, options):
        sound = plan(snapshot, options)
        pods = tuple(pod for node in sound.nodes for pod in node.pods)
        return replace(sound, nodes=tuple(replace(node, pods=pods) for node in sound.nodes[:1]))

    assert "its planned node" in first_disagreement(Trial(control_plane, scheduler, "crowded", patience=2), crowded)


@pytest.mark.parametrize("fault", ["lax", "strict"])
def test_a_filter_that_is_wrong_about_spread_is_caught(control_plane, scheduler, monkeypatch, fault):
    sound = Filters.spreads
    shift = {"lax": 1, "strict": -1}[fault]

    def wrong(filters, pod):
        return [
            (replace(spread, max_skew=spread.max_skew + shift), domain_counts)
            for spread, domain_counts in sound(filters, pod)
        ]

    def plan_soundly(snapshot, options):
        monkeypatch.setattr(Filters, "spreads", sound)
        made = plan(snapshot, options)
        monkeypatch.setattr(Filters, "spreads", wrong)
        return made

    found = first_disagreement(Trial(control_plane, scheduler, fault, patience=2), plan_soundly)
    assert ("'fits'" if fault == "lax" else "skew") in found, found
