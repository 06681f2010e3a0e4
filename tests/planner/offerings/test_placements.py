import json

from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.schema.aws_labels import PARTITION, TENANCY
from testkit.driver import daemon_set, deployment
from testkit.manifests import node_class, node_pool

DEDICATED = {TENANCY: "dedicated"}


def planned(tmp_path, *manifests):
    (path := tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
    nodes = json.loads(CliRunner().invoke(app, ["plan", "-f", str(path), "-o", "json"]).stdout)["nodes"]
    return {name.partition("/")[2]: node for node in nodes for name in node["pods"]}


def test_only_a_pod_that_asks_is_dedicated_even_where_an_overlay_makes_that_cheaper(tmp_path):
    spec = {"requirements": [{"key": TENANCY, "operator": "In", "values": ["dedicated"]}], "price": "0.001"}
    overlay = {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "a"}, "spec": spec}
    workloads = (
        deployment("any"),
        deployment("own", nodeSelector=DEDICATED),
        daemon_set("agent", nodeSelector=DEDICATED),
    )
    nodes = planned(tmp_path, node_pool(), overlay, *workloads)
    assert [nodes[name]["labels"][TENANCY] for name in ("any", "own")] == ["default", "dedicated"]
    assert nodes["own"]["pricePerHour"] == 0.001 < nodes["any"]["pricePerHour"]


def test_a_partition_is_chosen_only_when_a_pod_cares(tmp_path):
    grouped = node_class(placementGroupSelector={"name": "racks"}), node_pool()
    term = {"matchExpressions": [{"key": PARTITION, "operator": "NotIn", "values": ["1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    assert PARTITION not in planned(tmp_path, *grouped, deployment("any"))["any"]["labels"]
    assert planned(tmp_path, *grouped, deployment("picky", affinity=affinity))["picky"]["labels"][PARTITION] != "1"
