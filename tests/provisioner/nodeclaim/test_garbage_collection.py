from datetime import timedelta

import pytest

from provisioner.nodeclaim.garbage_collection import GarbageCollectionController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.cloud.provider import Instance
from tests.builders import NOW
from tests.cloud import fake

ID = fake.provider_id("1")


@pytest.fixture
def collect(rig, monkeypatch):
    """Runs a round over one old instance with our tags, and gives the instances that were terminated."""

    def run(*claims):
        monkeypatch.setattr(rig.api, "list", lambda kind: kind.decode_all(claims))
        rig.provider.launched[ID] = Instance(ID, "m5.large", "a", "on-demand", NOW - timedelta(hours=1))
        GarbageCollectionController(rig.context).reconcile(EVERYTHING)
        return [each.provider_id for each in rig.provider.launched.values() if each.has_ended]

    return run


def test_an_instance_is_collected_only_if_no_provider_claims_it(collect):
    theirs = b"""{"metadata": {"name": "a"}, "status": {"providerID": "fake://1"},
        "spec": {"nodeClassRef": {"group": "other.example", "kind": "NodeClass"}, "taints": "unreadable"}}"""
    assert collect(theirs) == []
    assert collect() == [ID]


@pytest.mark.parametrize(("label", "deletions"), [("other.example/nodeclass", 0), (names.NODE_CLASS, 1)])
def test_a_node_that_has_lost_its_claim_is_deleted_only_if_it_is_ours(rig, collect, label, deletions):
    labels = {names.NODE_POOL: "default", label: "default"}
    metadata = {"name": "a", "labels": labels, "finalizers": [names.TERMINATION_FINALIZER]}
    rig.api.store("nodes", {"metadata": metadata, "spec": {"providerID": ID}})
    assert (collect(), rig.api.count("DELETE nodes/a")) == ([], deletions)
