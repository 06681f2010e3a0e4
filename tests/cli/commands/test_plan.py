import json
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.sandbox.bundled import EXAMPLES
from testkit.driver import daemon_set, deployment, node, pod
from testkit.manifests import node_class, node_pool

PRICES = "region,instance_type,on_demand_usd_per_hour\nus-east-1,m5.large,0.1\nus-east-1,m5.xlarge,0.21\n"


def run(*arguments, manifests=None, env=None):
    text = manifests if isinstance(manifests, str) else manifests and yaml.safe_dump_all(manifests)
    source = ["-f", "-"] if manifests else []
    return CliRunner().invoke(app, ["plan", *source, *map(str, arguments)], input=text, env=env, catch_exceptions=False)


def planned(*manifests, options=(), status=0):
    result = run("-o", "json", *options, manifests=manifests)
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


def launched(plan, field="instanceType"):
    return Counter(each[field] for each in plan["nodes"])


@pytest.fixture
def prices(tmp_path):
    (tmp_path / "prices.csv").write_text(PRICES)
    return ["--prices", tmp_path / "prices.csv"]


def test_json_keeps_its_contract(prices):
    old = node("old", cpu="2")
    plan = planned(
        *(node_pool(zones=["ap-northeast-2b"]), node_class(), old, pod("resident", cpu="400m", nodeName="old")),
        *(deployment("web", 2, cpu="1500m"), deployment("big", 1, cpu="12"), daemon_set("agent")),
        options=prices,
        status=1,
    )
    (new,), (big,) = plan["nodes"], plan["unschedulable"]
    assert new.pop("labels")["kubernetes.io/arch"] == "amd64"
    assert new == {
        "nodePool": "default",
        "instanceType": "m5.large",
        "zone": "ap-northeast-2b",
        "capacityType": "on-demand",
        "pricePerHour": 0.1,
        "extrasPerHour": 0.002192,
        "prepaidPerHour": 0,
        "overlays": [],
        "gpus": 0,
        "gpusRequested": 0,
        "pods": {"default/web": 1},
    }
    assert plan["existing"] == [{"node": "old", "pods": {"default/web": 1}}]
    assert (big["workload"], big["count"]) == ("default/big", 1)
    assert "12 CPU" in big["reason"]
    assert (plan["costPerHour"], plan["extrasPerHour"], plan["prices"]) == (0.1, 0.002192, "file")
    assert 0 < plan["lowerBoundPerHour"] <= plan["costPerHour"]
    assert plan["planningSeconds"] >= 0


def test_the_table_shows_types_fill_cost_and_gap(prices):
    result = run(*prices, manifests=[node_pool(zones=["ap-northeast-2a"]), deployment("web", 3, cpu="1930m")])
    _, row, _, cost, extras, gap = result.stdout.splitlines()
    assert row.split()[:8] == ["default", "m5.large", "on-demand", "a", "3", "3", "██████████", "100%"]
    assert cost == "3 new nodes for 3 pods: $0.3000 an hour, $219.00 a month (ap-northeast-2, prices from the file)."
    assert extras == "Volumes, public addresses and CPU credits add $0.0066 an hour, $4.80 a month."
    assert gap.startswith("Gap to the lower bound: 0.0%")
    assert "EC2NodeClass default is not in the files" in result.stderr


def test_the_node_fee_launches_fewer_nodes_and_is_not_part_of_the_cost(prices):
    manifests = (node_pool(), deployment("web", 2, cpu="1900m"))
    assert launched(planned(*manifests, options=[*prices, "--node-fee", 0])) == {"m5.large": 2}
    dearer = planned(*manifests, options=[*prices, "--node-fee", 0.05])
    assert (launched(dearer), dearer["costPerHour"]) == ({"m5.xlarge": 1}, 0.21)


def test_the_region_comes_from_the_option_then_the_manifests_then_the_environment():
    anywhere = node_pool()
    anywhere["spec"]["template"]["spec"]["requirements"].pop()

    def region(pool, *options):
        result = run("-o", "json", *options, manifests=[pool, pod("a")], env={"AWS_REGION": "eu-west-1"})
        return json.loads(result.stdout)["nodes"][0]["zone"][:-1]

    assert region(anywhere, "--region", "sa-east-1") == "sa-east-1"
    assert (region(node_pool()), region(anywhere)) == ("ap-northeast-2", "eu-west-1")


def test_an_invalid_pool_is_reported_and_the_others_still_plan():
    result = run("-o", "json", manifests=[node_pool(), node_pool("broken", weight=1000), pod("a")])
    assert result.exit_code == 1
    assert launched(json.loads(result.stdout), "nodePool") == {"default": 1}
    assert "NodePool broken: spec.weight" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "told"),
    [
        ([], "kind: Pod\n\tspec:", "stdin:2: not valid YAML"),
        ([], yaml.safe_dump(pod("a", memory="1 GB")), "resources.requests.memory: '1 GB' is not a quantity"),
        ([], "# nothing\n", "no Kubernetes object in stdin"),
        (["-f", "missing.yaml"], None, "missing.yaml: cannot read it"),
        (["--region", "Ireland"], "kind: Service", "not an AWS region"),
        (["--node-fee", "nan"], "kind: Service", "--node-fee"),
        (["--prices", "missing.csv"], "kind: Service", "missing.csv"),
        (["--live", "--region", "eu-west-1"], "kind: Service", "--live: cannot read the region's offerings"),
    ],
)
def test_what_cannot_be_planned_is_one_line_and_status_2(arguments, text, told):
    result = run("-o", "json", *arguments, manifests=text, env={"AWS_MAX_ATTEMPTS": "1"})
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert told in result.stderr


def test_users_text_is_neither_markup_nor_terminal_codes():
    result = run(manifests=[node_pool(), pod("[red]a\x1b[2J", {"app": "a"}, cpu="99")])
    assert "default/[red]a [2J" in result.stdout
    assert "Pod a [2J: spec" in run(manifests=[pod("a\x1b[2J", {"app": "a"}, cpu="x")]).stderr


def test_a_shell_pattern_after_one_f_is_read_whole():
    plan = json.loads(run("-f", EXAMPLES / "gpu.yaml", EXAMPLES / "batch.yaml", "-o", "json").stdout)
    assert launched(plan, "nodePool").keys() == {"gpu", "batch"}


def test_it_loads_neither_the_aws_nor_the_kubernetes_client():
    command = [sys.executable, "-X", "importtime", "-c", "from rabbet.cli.main import main; main()"]

    def imported(*arguments):
        log = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    for_plan = imported("plan", "-f", EXAMPLES / "spot.yaml")
    assert "numpy" in for_plan
    assert not {"botocore", "kubernetes", "moto", "flask"} & for_plan
    assert not {"botocore", "kubernetes", "numpy", "pydantic"} & imported("--help")


def test_live_uses_the_accounts_prices_and_the_zones_of_its_subnets():
    from rabbet.sandbox.ec2.server import SimulatedAws

    def live(aws, *manifests):
        return run("--live", "-o", "json", manifests=manifests, env=aws.env())

    with SimulatedAws(prices={"m5.large": 0.5, "m5.xlarge": 0.25}) as aws:
        subnet = aws.client("ec2").describe_subnets(Filters=[{"Name": "tag-key", "Values": ["karpenter.sh/discovery"]}])
        subnet = next(each for each in subnet["Subnets"] if each["AvailabilityZone"].endswith("b"))
        one_subnet = node_class(subnetSelectorTerms=[{"id": subnet["SubnetId"]}])
        plan = json.loads(live(aws, node_pool(types=["m5.large", "m5.xlarge"]), one_subnet, pod("a")).stdout)
        lost = live(aws, node_pool(), node_class(subnetSelectorTerms=[{"tags": {"no": "such"}}]), pod("a"))
    assert (plan["prices"], plan["costPerHour"], launched(plan)) == ("live", 0.25, {"m5.xlarge": 1})
    assert plan["nodes"][0]["zone"] == subnet["AvailabilityZone"]
    assert (lost.exit_code, lost.stdout) == (2, "")
    assert "EC2NodeClass default: SubnetsNotFound" in lost.stderr


def test_a_whole_application_is_planned_at_rest_or_at_its_peak_and_what_is_left_out_is_named():
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 6}
    hpa = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}
    kafka = {"apiVersion": "kafka.strimzi.io/v1beta2", "kind": "Kafka", "metadata": {"name": "orders"}}
    manifests = [node_pool(), deployment("web"), hpa | {"spec": target}, kafka]

    rest, peak = planned(*manifests), planned(*manifests, options=["--peak"])

    assert [sum(each["pods"]["default/web"] for each in plan["nodes"]) for plan in (rest, peak)] == [2, 6]
    assert [(each["kind"], each["name"]) for each in rest["skipped"]] == [("Kafka", "orders")]
    shown = run(manifests=manifests).stdout
    assert "can add 4 pods; --peak" in shown
    assert "Kafka (kafka.strimzi.io/v1beta2)  orders" in shown


def test_gpus_get_a_column_only_where_there_are_some():
    pool = node_pool(types=["m5.large", "g4dn.12xlarge"])
    train = deployment("train", 3, requests={"nvidia.com/gpu": 1})
    assert [(each["gpusRequested"], each["gpus"]) for each in planned(pool, train)["nodes"]] == [(3, 4)]
    assert "3 of 4" in run(manifests=[pool, train]).stdout
    assert "GPUS" not in run(manifests=[pool, deployment("web")]).stdout
