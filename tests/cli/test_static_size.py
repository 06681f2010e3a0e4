"""A static NodePool whose size is a typo."""

import yaml
from typer.testing import CliRunner

from rabbet.cli.main import app
from testkit.manifests import node_class, node_pool


def test_more_replicas_than_a_cluster_can_have_are_refused_before_any_is_planned():
    text = yaml.safe_dump_all([node_class(), node_pool(replicas=100_001)])

    result = CliRunner().invoke(app, ["plan", "-f", "-"], input=text, catch_exceptions=False)

    assert result.exit_code
    assert "spec.replicas" in result.output
    assert "100,000" in result.output
