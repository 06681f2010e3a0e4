"""status, why, diff and doctor on a real API server: first on a cluster of Karpenter's, then on one of Rabbet's."""

import json
import os
import select
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.sandbox.bundled import DEPLOY, EXAMPLES
from testkit.driver import deployment, example, pod, until
from testkit.manifests import node_class, node_pool
from tests.reports.views import CONSOLIDATING, machine
from tests.schema.strict_crds import strict_crds

RABBET = [sys.executable, "-c", "from rabbet.cli.main import main; main()"]


def ask(kubeconfig, *arguments, stdin=None, env=None):
    command = [*map(str, arguments), "--kubeconfig", str(kubeconfig)]
    return CliRunner().invoke(app, command, input=stdin, env=env, catch_exceptions=False)


def answer(kubeconfig, *arguments, **keywords):
    result = ask(kubeconfig, *arguments, "-o", "json", **keywords)
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout) | {"exit": result.exit_code}


def findings(kubeconfig, result):
    checks = answer(kubeconfig, "doctor")["checks"]
    assert all(each["fix"] for each in checks if each["result"] == "fail")
    found = {}
    for each in (each for each in checks if each["result"] == result):
        found[each["check"]] = found.get(each["check"], "") + each["message"]
    return found


def signed_in_as(cluster, name, path, role=None):
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    if role:
        binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding"}
        binding |= {"metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": role}}
        cluster.apply(binding | {"subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]})
    config = json.loads(cluster.kubeconfig.read_text())
    token = cluster.request("POST", cluster.path("ServiceAccount", f"{name}/token"), {})
    config["users"][0]["user"]["token"] = token["status"]["token"]
    path.write_text(json.dumps(config))
    return path


@pytest.fixture(scope="module")
def karpenters(control_plane):
    """Two half-empty nodes, under strict v1 CRDs and a Lease that is not Rabbet's."""
    cluster = control_plane
    cluster.apply(strict_crds(), DEPLOY / "reader.yaml")
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    cluster.apply(node_class(), node_pool(disruption=CONSOLIDATING))
    for name in "ab":
        node, claim = machine(name)
        cluster.create(node)
        cluster.patch("Node", name, {"spec": {"taints": None}})
        cluster.create(claim)
        cluster.patch("NodeClaim", f"default-{name}/status", {"status": claim["status"]})
        cluster.create(pod(f"web-{name}", cpu="500m", nodeName=name))
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "karpenter"}})
    held = {"holderIdentity": "karpenter-6b9_0a1b", "leaseDurationSeconds": 3600}
    held["renewTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    metadata = {"name": "karpenter-leader-election", "namespace": "karpenter"}
    cluster.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": held})
    return cluster


@pytest.fixture(scope="module")
def reader(karpenters, tmp_path_factory):
    kubeconfig = signed_in_as(karpenters, "reader", tmp_path_factory.mktemp("reader") / "config", "rabbet-reader")
    until(lambda: ask(kubeconfig, "status").exit_code == 0, "the role to take effect")
    return kubeconfig


def test_a_reader_sees_the_saving_on_a_cluster_that_has_no_rabbet(reader, tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("region,instance_type,on_demand_usd_per_hour\nus-east-1,m5.large,0.1\nus-east-1,m5.2xlarge,0.4\n")
    status = answer(reader, "status", "--prices", prices)
    assert (status["costPerHour"], status["saving"]["perHour"], status["saving"]["nodesAfter"]) == (0.8, 0.7, 1)
    assert (status["data"]["autoscaler"], status["data"]["prices"]) == ("Karpenter", "file")
    assert answer(reader, "why", "node", "a")["savingPerHour"] > 0
    assert "no permission" not in ask(reader, "status").stderr

    same = yaml.safe_dump_all([node_class(), node_pool(disruption=CONSOLIDATING)])
    assert [each["action"] for each in answer(reader, "diff", "-f", "-", stdin=same)["changes"]] == ["none", "none"]
    smaller = yaml.safe_dump(node_pool(types=["m5.large"]))
    for most, status in ((2, 0), (1, 1)):
        diff = answer(reader, "diff", "-f", "-", "--max-replaced", most, "--prices", prices, stdin=smaller)
        assert (diff["exit"], len(diff["replaced"]), diff["costAfterPerHour"]) == (status, 2, 0.1)


def test_why_node_does_without_deployments_that_it_may_not_read_and_says_so(karpenters, tmp_path):
    role = yaml.safe_load((DEPLOY / "reader.yaml").read_text()) | {"metadata": {"name": "no-deployments"}}
    for rule in role["rules"]:
        rule["resources"] = [each for each in rule["resources"] if each != "deployments"]
    karpenters.apply(role)
    kubeconfig = signed_in_as(karpenters, "no-deployments", tmp_path / "config", "no-deployments")
    until(lambda: ask(kubeconfig, "why", "node", "a").exit_code == 0, "the role to take effect")

    result = ask(kubeconfig, "why", "node", "a", "-o", "json")
    assert json.loads(result.stdout)["savingPerHour"] > 0
    assert "no permission to read Deployments, which show what can surge" in result.stderr


def test_watch_reports_a_change_and_ends_cleanly_on_ctrl_c(karpenters, reader):
    command = [*RABBET, "status", "--watch", "-o", "json", "--kubeconfig", reader]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as watch:

        def next_pending():
            assert select.select([watch.stdout], [], [], 120)[0]
            return json.loads(watch.stdout.readline())["pending"]["pods"]

        try:
            assert next_pending() == 0
            karpenters.create(pod("late"))
            assert next_pending() == 1
            watch.send_signal(signal.SIGINT)
            assert (watch.wait(60), b"Traceback" in watch.stderr.read()) == (0, False)
        finally:
            watch.kill()
            karpenters.delete("Pod", "late", grace_seconds=0)


def test_no_cluster_no_permission_and_no_such_object_are_one_line_each(karpenters, reader, tmp_path):
    nobody = signed_in_as(karpenters, "nobody", tmp_path / "nobody")
    (tmp_path / "down").write_text(reader.read_text().replace(karpenters.layout.api_url, "https://127.0.0.1:1"))
    (tmp_path / "expired").write_text(reader.read_text().replace('"token": "', '"token": "x'))
    for kubeconfig, arguments, told in [
        (tmp_path / "none", ["doctor"], "no cluster"),
        (reader, ["status", "--context", "typo"], "typo"),
        (tmp_path / "down", ["doctor"], "cannot reach the cluster at https://127.0.0.1:1"),
        (tmp_path / "expired", ["status"], "did not accept your credentials"),
        (nobody, ["status"], "no permission: nodepools.karpenter.sh is forbidden"),
        (reader, ["why", "pod", "web-a", "-n", "shop"], "there is no pod shop/web-a; did you mean default/web-a?"),
        (reader, ["why", "node", "z"], "there is no node or NodeClaim z"),
    ]:
        result = ask(kubeconfig, *arguments, "-o", "json")
        errors = [line for line in result.stderr.splitlines() if not line.startswith("note: ")]
        assert (result.exit_code, result.stdout, len(errors)) == (2, "", 1), result.output
        assert told in errors[0]
    assert {"crds", "webhook", "pools"} <= findings(nobody, "skip").keys()


def test_tab_completes_commands_and_the_names_of_pods_under_kubectl(reader):
    def completions(*words):
        command = [sys.executable, "-c", "from rabbet.cli.main import complete_for_kubectl as f; f()", *words]
        done = subprocess.run(command, env=os.environ | {"KUBECONFIG": str(reader)}, capture_output=True, text=True)
        return done.stdout.split()

    assert completions("why", "") == ["pod", "node"]
    assert completions("why", "pod", "default/web") == ["default/web-a", "default/web-b"]


def test_doctor_finds_what_karpenter_has_left_and_what_rabbet_does_not_support(karpenters):
    hook = {"name": "validation.webhook.karpenter.sh", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["clientConfig"] = {"url": "https://127.0.0.1:1"}
    left = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    karpenters.apply(
        left | {"metadata": {"name": hook["name"]}, "webhooks": [hook]},
        node_class("reserved", tags={"aws:team": "web"}),
    )
    failed = findings(karpenters.kubeconfig, "fail")
    assert "validation.webhook.karpenter.sh" in failed["leftovers"]
    assert "spec.tags" in failed["unsupported"]
    assert {"binder", "webhook"} <= failed.keys()
    assert "Karpenter (karpenter-6b9) holds Lease karpenter/" in findings(karpenters.kubeconfig, "warn")["provisioner"]


@pytest.mark.sandbox(settings={"FEATURE_GATES": "StaticCapacity=true,CapacityBuffer=true"})
def test_every_example_runs_and_the_commands_describe_the_result(cluster):
    manifests = [each for path in sorted(EXAMPLES.glob("*.yaml")) for each in example(path.name)]
    cluster.aws("ec2").create_placement_group(GroupName="brokers", Strategy="partition", PartitionCount=3)
    cluster.apply(manifests)
    for each in (each for each in manifests if each["kind"] not in ("NodePool", "CapacityBuffer")):
        if count := each.get("spec", {}).get("replicas") or each.get("spec", {}).get("parallelism"):
            cluster.wait_running(each["metadata"]["name"], count, timeout=300)
    kubeconfig = cluster.kubeconfig
    assert findings(kubeconfig, "fail") == {}
    # The binder may have placed every pod so far, and the extender reports calls only once in ten minutes.
    cluster.kill("extender")
    cluster.start("extender")
    cluster.apply(deployment("small", 0, cpu="1m", memory="1Mi", tolerations=[{"operator": "Exists"}]))

    def is_call_reported():
        count = len(cluster.pods("small")) + 1
        cluster.scale("small", count)
        cluster.wait_running("small", count)
        return "a scheduler called it" in findings(kubeconfig, "ok").get("extender", "")

    until(is_call_reported, "a call of the extender to be reported")

    def status_matches():
        status = answer(kubeconfig, "status")
        assert sum(each["nodes"] for each in status["pools"]) == len(cluster.instances())
        return (status["pending"]["pods"], status["data"]["autoscaler"], status["data"]["prices"]) == (
            0,
            "Rabbet",
            "live",
        )

    until(status_matches, "status to agree with EC2")
    assert "with AWS's list prices as of " in ask(kubeconfig, "status").stdout
    diff = answer(kubeconfig, "diff", "-f", "-", stdin=yaml.safe_dump_all(manifests))
    assert ({each["action"] for each in diff["changes"]}, diff["replaced"], diff["exit"]) == ({"none"}, [], 0)
    kinds = "all,nodes,ns,pv,pvc,sc,csinodes,priorityclasses,nodepools,nodeclaims,ec2nodeclasses"
    dump = cluster.kubectl("get", kinds, "-A", "-o", "yaml", "--show-managed-fields").stdout
    one_more = yaml.safe_dump(deployment("late", 1, cpu="6", nodeSelector={"karpenter.sh/nodepool": "general"}))
    planned = CliRunner().invoke(app, ["plan", "-f", "-", "-o", "json"], input=f"{dump}---\n{one_more}")
    assert planned.exit_code == 0, planned.output
    plan = json.loads(planned.stdout)
    assert ([each["pods"] for each in plan["nodes"]], plan["existing"]) == ([{"default/late": 1}], [])
    node = cluster.pods("render")[0]["spec"]["nodeName"]
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    as_plugin = cluster.run("env", path, cluster.layout.bin_dir / "kubectl", "rabbet", "why", "node", node)
    assert "has karpenter.sh/do-not-disrupt" in as_plugin.stdout


def test_the_commands_explain_a_cluster_in_trouble(cluster):
    kubeconfig = cluster.kubeconfig
    cluster.apply(
        node_class(), node_pool(types=["m5.large"]), node_class("lost", subnetSelectorTerms=[{"tags": {"a": "b"}}])
    )
    cluster.fault("no-capacity")
    cluster.apply(deployment("web", 1))
    name = until(lambda: cluster.pods("web"), "a pod")[0]["metadata"]["name"]

    def why(state):
        found = answer(kubeconfig, "why", "pod", name)
        assert found["state"] == state
        return found

    sold_out = until(lambda: why("unschedulable"), "the stock-out to be known")
    assert [(each["code"], each["temporary"]) for each in sold_out["pools"]] == [("unavailable", True)]
    assert sold_out["exit"] == 1

    cluster.ec2.clear()
    cluster.fault("slow-boot")
    cluster.apply(node_pool())
    until(lambda: "to boot and join" in why("reserved")["waitingFor"][0], "the instance to be awaited")

    cluster.fault("denied", action="RunInstances")
    cluster.apply(node_class("denied", tags={"a": "b"}))
    cluster.kill("webhook")
    until(lambda: "aws-access" in findings(kubeconfig, "fail"), "the denial to be reported")
    until(lambda: "discovery" in findings(kubeconfig, "fail"), "the class to be looked up")
    failed = findings(kubeconfig, "fail")
    assert "cannot reach it" in failed["webhook"]
    assert "EC2NodeClass lost" in failed["discovery"]
    own = answer(kubeconfig, "doctor", "--aws-cluster", "demo", env=cluster.layout.aws_env())
    assert (own["healthy"], own["exit"]) == (False, 1)
    assert any(each["check"] == "aws-dry-run" and each["result"] == "ok" for each in own["checks"])
