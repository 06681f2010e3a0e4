import json
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from rabbet.cli.main import app
from tests.api.karpenter.test_ownership import AUTO_MODE, pool


@pytest.mark.parametrize(
    ("replicas", "status", "printed"), [(0, 0, "nodepool.karpenter.sh/ours\n"), (2, 2, "")], ids=["stopped", "running"]
)
def test_only_our_pools_are_named_and_none_while_karpenter_runs(monkeypatch, replicas, status, printed):
    containers = [{"name": "controller", "image": "example.test/karpenter/controller:1.14.0"}]
    spec = {"replicas": replicas, "template": {"spec": {"containers": containers}}}
    stored = {
        "nodepools": [pool(AUTO_MODE), pool({}) | {"metadata": {"name": "ours"}}],
        "deployments": [{"metadata": {"name": "karpenter", "namespace": "karpenter"}, "spec": spec}],
    }
    client = Mock(list=lambda kind: kind.decode_all(json.dumps(each).encode() for each in stored[kind.plural]))
    monkeypatch.setattr("rabbet.kube.client.Client.connect", Mock(return_value=client))

    result = CliRunner().invoke(app, ["owned", "nodepools"])

    assert (result.exit_code, result.stdout) == (status, printed)
