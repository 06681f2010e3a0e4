"""One corrupt annotation never stops the rest. `CORRUPTIONS=5000 pytest` tries more of them."""

import json
import os
import random

import pytest

from provisioner.metrics.cluster import StateMetrics
from provisioner.metrics.nodes_and_pods import object_metrics
from provisioner.nodeclaim.launch import LaunchController
from provisioner.nodeclaim.registration import RegistrationController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from testkit.stored_samples import sample
from tests.builders import pod
from tests.extender.rig import Rig as ExtenderRig
from tests.fuzz import ODD, garbled, mangled

TYPED_BY_USERS = {
    "pods": {names.DO_NOT_DISRUPT: "1h", names.POD_DELETION_COST: "5"},
    "nodes": {names.HOLD: sample("node")["metadata"]["annotations"][names.HOLD]},
    "nodeclaims": {names.TERMINATION_TIMESTAMP: "2026-01-01T00:00:00Z"},
}


def corrupt(dice, rig):
    """Any annotation of any claim, node or pod, whether we wrote it or a user might."""
    places = [
        (plural, key, name, text)
        for plural, more in TYPED_BY_USERS.items()
        for key, stored in rig.api.objects[plural].items()
        for name, text in (more | stored["metadata"].get("annotations", {})).items()
    ]
    structured = [place for place in places if place[3].startswith("{")]
    plural, key, name, text = dice.choice(structured if dice.random() < 0.8 else places)
    if text.startswith("{"):
        text = json.dumps(mangled(dice, json.loads(text)))
    else:
        text = dice.choice([garbled(dice, text), str(dice.choice(ODD))])
    rig.api.edit(plural, key, {"metadata": {"annotations": {name: text}}})


@pytest.mark.parametrize("seed", range(int(os.environ.get("CORRUPTIONS", "40"))))
def test_other_nodes_are_still_launched_and_removed(rig, seed):
    dice = random.Random(seed)
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    rig.add_node("old")
    rig.add_pod("web", "old", surges=True)
    rig.drift("old")
    rig.choose()
    if dice.random() < 0.7:
        rig.join_launched()
        rig.step()
    rig.add_pod("successor", app="web")
    corrupt(dice, rig)
    rig.restart()

    rig.add_node("empty")
    rig.api.edit("nodes", "empty", {"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}})
    for _ in range(2):
        rig.choose()
        rig.step()
    assert rig.claim("empty").meta.is_deleting

    for number in range(4):
        rig.add_pod(f"new-{number}")
    provisioning, before = ProvisioningController(rig.context), rig.api.count("POST nodeclaims")
    rig.step()
    provisioning.reconcile(EVERYTHING)
    assert rig.api.count("POST nodeclaims") > before

    LaunchController(rig.context).reconcile_batches(EVERYTHING)
    registration = RegistrationController(rig.context)
    for node in rig.informers.nodes.all():
        registration.reconcile(node.provider_id)
    assert list(StateMetrics(rig.context).collect())
    assert object_metrics(rig.context)

    extender = ExtenderRig()
    extender.put(*rig.informers.claims.all(), *rig.informers.nodes.all(), *rig.informers.pods.all())
    extender.allowed(rig.pod("successor"), "elsewhere", *rig.informers.nodes.by_key())
    extender.cache.tidy()
    extender.ready()
    assert extender.allowed(pod("stranger"), "elsewhere") == ["elsewhere"]
