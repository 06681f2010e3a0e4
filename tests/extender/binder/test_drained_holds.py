from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from tests.builders import pod, replicas
from tests.extender.binder.test_rounds import waiting_for
from tests.extender.rig import ScriptedClient, on


@pytest.mark.parametrize(
    ("owner", "taints", "is_drain"),
    [
        ("ReplicaSet/old", [], True),
        ("DaemonSet/agent", [], False),
        ("ReplicaSet/old", [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}], False),
    ],
    ids=["by a user", "of a DaemonSet's pod", "by Rabbet"],
)
def test_an_eviction_by_someone_else_stops_the_binds_and_leaves_the_cordon(rig, monkeypatch, owner, taints, is_drain):
    held = waiting_for(rig, "new", replicas(1, tolerations=[{"operator": "Exists"}]), taints=taints)
    rig.put(evicted := replace(on("new", pod(owner=owner)), is_evicted=True))
    rig.delete(evicted)
    monkeypatch.setattr(ScriptedClient, "patch", Mock(return_value=held))

    rig.binder.run_round()

    assert len(rig.client.bindings) == (not is_drain)
    assert [list(call.args[2]) for call in rig.client.patch.call_args_list] == [["metadata"]] * is_drain
