"""What docs/getting-started/gitops.md promises, with kubectl in the place of Argo CD and Flux."""

import json
import sys

import pytest
import yaml

from testkit.driver import condition, deployment, until
from testkit.gitops import AS_THE_TOOL, assert_in_sync
from testkit.manifests import node_class, node_pool


def sync(cluster, *manifests):
    cluster.kubectl("apply", *AS_THE_TOOL, stdin=yaml.safe_dump_all(manifests))

    def is_healthy(manifest):
        stored = cluster.get(manifest["kind"], manifest["metadata"]["name"])
        ready = condition(stored, "Ready")
        return (ready.get("status"), ready.get("observedGeneration")) == ("True", stored["metadata"]["generation"])

    until(lambda: all(map(is_healthy, manifests)), "the health checks to pass")


@pytest.mark.sandbox(register_extender=False)
def test_a_pool_stays_in_sync_and_its_renaming_is_foretold_warned_of_and_can_be_done_in_steps(cluster):
    old, new = node_pool("old", types=["m5.large"]), node_pool("new", types=["m5.large"])
    sync(cluster, node_class(), old)
    cluster.apply(deployment("web", 2, cpu="1500m"))
    cluster.wait_running("web", 2)
    assert_in_sync(cluster, [node_class(), old])

    rabbet = (sys.executable, "-c", "from rabbet.cli.main import main; main()")
    options = ("-f", "-", "--prune", "--max-replaced=1", "-o", "json")
    foretold = cluster.run(*rabbet, "diff", *options, stdin=yaml.safe_dump_all([node_class(), new]), check=False)
    assert foretold.returncode == 1, foretold.stderr
    assert json.loads(foretold.stdout)["failures"] == ["2 nodes would be replaced; --max-replaced is 1"]

    def warning(*arguments):
        return cluster.kubectl("delete", "--dry-run=server", *arguments).stderr

    assert "deleting NodePool old deletes all 2 of its nodes at once" in warning("nodepool/old")
    assert "stays until the 2 that it has are gone" in warning("ec2nodeclass/default")
    assert warning("nodepool/old", "--cascade=orphan") == ""

    old["spec"]["template"]["spec"]["taints"] = [{"key": "example.test/retired", "effect": "NoSchedule"}]
    sync(cluster, new, old)
    until(lambda: not cluster.list("NodeClaim", labels="karpenter.sh/nodepool=old"), "the old pool to empty")
    cluster.wait_running("web", 2)
    assert warning("nodepool/old") == ""
    assert_in_sync(cluster, [new, old])
