"""Feeds every parser of ours mangled copies of good input. `python -m tests.fuzz ROUNDS SEED`

It runs under limits on CPU time and memory, so input that makes a parser spin or swell ends the process.
"""

import copy
import json
import random
import resource
import sys
from contextlib import suppress

import yaml

from rabbet.api.annotations import decode_versioned
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.durations import parse_duration
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.quantity import scaled
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.cloud.aws.api.validate import decode_class
from rabbet.cloud.aws.interruptions import read_interruption
from rabbet.files.documents import read_text
from rabbet.files.errors import InputError
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import NodePoolState, Snapshot
from rabbet.schema.validate import decode_pool
from testkit.stored_samples import sample
from tests.builders import M5, pod, pod_spec, pool
from tests.extender.rig import Rig
from tests.webhook.conftest import Webhook

ODD = [
    *[None, True, 0, -1, 2**63, -(2**63), 10**30, 1e308, 0.5, [], {}, [[]], [None], {"": None}],
    *["", " ", "\0", "0", "-1", "9" * 400, "1e400", "8Ei", "9" * 18, "a" * 5000, "${X}", "[bold]", "%s", "\n", "é"],
    *["0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00", "2026-01-01T00:00:00", "2562047h", "Never", "* * * * *"],
    *["In", "NotIn", "Gt", "Exists", "kubernetes.io/hostname", "karpenter.sh/nodepool", "{", "[" * 3000],
]
OWN = {"labelSelector": {"matchLabels": {"app": "odd"}}, "topologyKey": "topology.kubernetes.io/zone"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TERM = {"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]}]}
POD = {
    "metadata": {"name": "odd", "namespace": "default", "uid": "odd", "labels": {"app": "odd"}},
    "spec": pod_spec(
        cpu="1",
        memory="1Gi",
        priority=1,
        tolerations=[{"key": "a", "operator": "Exists"}],
        topologySpreadConstraints=[{**OWN, "maxSkew": 1, "minDomains": 2}],
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [TERM]}}, "podAntiAffinity": {REQUIRED: [OWN]}},
    ),
}
NOTICE = {"source": "aws.health", "detail-type": "AWS Health Event", "version": "0"}
NOTICE["detail"] = {
    "service": "EC2",
    "eventTypeCategory": "scheduledChange",
    "affectedEntities": [{"entityValue": "i-1"}],
}


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mangled(dice, good):
    value = copy.deepcopy(good)
    for holder, key in dice.choices(list(places(value)), k=dice.randint(1, 3)):
        inner = holder[key]
        if isinstance(inner, str) and inner.startswith('{"') and dice.random() < 0.8:
            holder[key] = json.dumps(mangled(dice, json.loads(inner)))
        else:
            holder[key] = copy.deepcopy(dice.choice(ODD))
    return value


def garbled(dice, text):
    at = dice.randrange(len(text) + 1)
    return (
        text[:at]
        + dice.choice(["", "e9", "9" * 30, ".", "-", "&a ", "*a", "\t", ": ", "!!", "'"])
        + text[at + dice.randint(0, 3) :]
    )


def encoded(dice, good):
    text = json.dumps(mangled(dice, good))
    return (garbled(dice, text) if dice.random() < 0.1 else text).encode()


def check_pod(raw):
    """Whatever the odd pod is, its neighbour is still planned for."""
    try:
        odd = decode_pod(raw)
    except ValueError:
        return
    plain = pod("plain", namespace="elsewhere", cpu="1")
    planned = plan(Snapshot((NodePoolState(pool(), M5, AWS_TRAITS),), pending=(odd, plain)), Options(improve=False))
    assert any(plain in node.pods for node in planned.nodes)


def one_round(dice, webhook, extender):
    for parse, good in ((scaled, "1.5Gi"), (scaled, "1e3"), (parse_duration, "1h30m")):
        with suppress(ValueError):
            parse(garbled(dice, garbled(dice, good)))
    for decode, name in ((decode_claim, "nodeclaim"), (decode_node, "node")):
        with suppress(ValueError):
            decode(encoded(dice, sample(name)))
    claim = sample("nodeclaim")
    claim["metadata"]["annotations"] = {
        key: str(text) for key, text in mangled(dice, claim["metadata"]["annotations"]).items()
    }
    assert decode_claim(json.dumps(claim).encode()).provider_id, "a corrupt annotation must not lose the claim"
    decode_versioned(
        garbled(dice, sample("nodeclaim")["metadata"]["annotations"]["rabbet.sh/reservation"]), PodReservation
    )
    for decode, name in (
        (decode_pool, "nodepool-v1"),
        (decode_pool, "nodepool-v1beta1"),
        (decode_class, "ec2nodeclass-v1"),
    ):
        good = sample(name)
        odd = {**good, "spec": mangled(dice, good["spec"])}
        stored = decode(json.dumps(odd).encode())
        assert (stored.value is None) == bool(stored.problems)
        body = (
            encoded(dice, webhook.review(good, good)) if dice.random() < 0.5 else json.dumps(webhook.review(odd, good))
        )
        assert webhook.http.post("/admit", data=body, content_type="application/json").status_code < 500, body
        with suppress(InputError):
            read_text(garbled(dice, yaml.safe_dump(good)), "fuzz.yaml")
    for verb in ("filter", "prioritize", "preempt"):
        body = encoded(dice, {"Pod": POD, "NodeNames": ["a"], "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "v"}]}}})
        assert extender.post(f"/{verb}", data=body, content_type="application/json").status_code < 500, body
    read_interruption(encoded(dice, NOTICE).decode(), "receipt")
    check_pod(json.dumps({**POD, "spec": mangled(dice, POD["spec"])}).encode())


def main(rounds, seed):
    resource.setrlimit(resource.RLIMIT_CPU, (60 + rounds, 60 + rounds))
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    rig, webhook = Rig(), Webhook()
    rig.reserve("a", [decode_pod(json.dumps(POD).encode())])
    rig.join("a")
    for number in range(seed, seed + rounds):
        try:
            one_round(random.Random(number), webhook, rig.http())
        except Exception as error:
            error.add_note(f"To repeat it: python -m tests.fuzz 1 {number}")
            raise
        webhook.lines.clear()
    print(f"{rounds} rounds")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
