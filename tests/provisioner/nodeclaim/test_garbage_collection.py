from datetime import timedelta

import pytest

from provisioner.nodeclaim.garbage_collection import GarbageCollectionController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.cloud.provider import Instance
from tests.builders import NOW

ID = "aws:///a/i-1"


@pytest.fixture
def collect(rig, monkeypatch):
    """Runs a round over one old instance with our tags, and gives the instances that were terminated."""

    def run(*claims):
        monkeypatch.setattr(rig.api, "list", lambda kind: kind.decode_all(claims))
        rig.provider.instances.return_value = [Instance(ID, "m5.large", "a", "on-demand", NOW - timedelta(hours=1))]
        rig.provider.terminate.return_value = {}
        GarbageCollectionController(rig.context).reconcile(EVERYTHING)
        return [each for call in rig.provider.terminate.call_args_list for each in call.args[0]]

    return run


def test_an_instance_is_collected_only_if_no_provider_claims_it(collect):
    theirs = b"""{"metadata": {"name": "a"}, "status": {"providerID": "aws:///a/i-1"},
        "spec": {"nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass"}, "taints": "unreadable"}}"""
    assert collect(theirs) == []
    assert collect() == [ID]


@pytest.mark.parametrize(("label", "deletions"), [("eks.amazonaws.com/nodeclass", 0), (names.NODE_CLASS, 1)])
def test_a_node_that_has_lost_its_claim_is_deleted_only_if_it_is_ours(rig, collect, label, deletions):
    labels = {names.NODE_POOL: "default", label: "default"}
    metadata = {"name": "a", "labels": labels, "finalizers": [names.TERMINATION_FINALIZER]}
    rig.api.store("nodes", {"metadata": metadata, "spec": {"providerID": ID}})
    assert (collect(), rig.api.count("DELETE nodes/a")) == ([], deletions)
