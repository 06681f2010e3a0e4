import json
import sys
from pathlib import Path
from subprocess import run

import pytest

from rabbet.kube.client import ApiError
from rabbet.sandbox.lifecycle import Sandbox
from rabbet.sandbox.objects import Objects
from testkit.driver import deployment, node, processes_in, until


def listening_addresses(pids):
    """As /proc/net spells them, where 127.0.0.1 is 0100007F."""
    sockets = {link.readlink().name for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_a_sandbox_runs_beside_another_serves_plain_kubectl_and_leaves_nothing(cluster, tmp_path):
    root = tmp_path / "my sandbox"

    def rabbet(*arguments):
        argv = [Path(sys.executable).with_name("rabbet"), "sandbox", *arguments, "--dir", root]
        return run(argv, capture_output=True, text=True, timeout=400)

    def shell(script):
        return run(["sh", "-ec", f'. "$0/env"; {script}', root], capture_output=True, text=True, check=True).stdout

    try:
        up = rabbet("up", "--replicas=2", "--programs=webhook", "--set=webhook.LOG_LEVEL=debug", "-o", "json")
        assert up.returncode == 0, up.stderr
        assert json.loads(up.stdout)["env"] == str(root / "env")
        assert "already running" in rabbet("up").stderr
        assert shell("command -v kubectl").strip() == str(root / "bin" / "kubectl")
        shell("kubectl --cache-dir= create namespace only-here")
        assert cluster.get("Namespace", "only-here") is None
        assert listening_addresses(processes_in(root) + processes_in(cluster.layout.root)) == {"0100007F"}

        sandbox = Sandbox.open(root)
        assert rabbet("kill", "webhook").returncode == 0
        assert sandbox.processes.pids("webhook") == []
        invalid = {"apiVersion": "karpenter.k8s.aws/v1beta1", "kind": "EC2NodeClass", "metadata": {"name": "bad"}}
        with pytest.raises(ApiError, match="admission webhook"):
            sandbox.objects.apply(invalid | {"spec": {}})
        assert rabbet("start", "webhook").returncode == 0
        assert sandbox.processes.pid("webhook")
        assert "it has ec2, etcd" in rabbet("kill", "extender").stderr
    finally:
        down = rabbet("down")

    assert down.returncode == 0
    assert processes_in(root) == []
    assert rabbet("down").returncode == 0


def test_new_options_restart_only_the_processes_that_they_concern(cluster):
    processes = cluster.sandbox.processes
    before = {name: processes.pid(name) for name in processes.names()}

    cluster.configure(register_extender=False, settings={"BATCH_IDLE_DURATION": "2s"})

    assert {name for name in before if processes.pid(name) != before[name]} == {"kube-scheduler", "provisioner"}
    assert "extenders" not in json.loads((cluster.layout.root / "scheduler-config.json").read_text())
    cluster.create(node("by-hand"))
    cluster.apply(deployment("web"))
    until(lambda: [pod["spec"].get("nodeName") for pod in cluster.pods("web")] == ["by-hand"], "the pod to be bound")


def test_each_program_acts_under_its_own_account_with_no_more_than_its_role(cluster):
    for program in cluster.options.programs:
        as_program = Objects(Path(cluster.sandbox.processes.command(program).env["KUBECONFIG"]))
        review = as_program.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        assert review["status"]["userInfo"]["username"] == f"system:serviceaccount:kube-system:rabbet-{program}"
        with pytest.raises(ApiError, match="forbidden"):
            as_program.list("Secret", "kube-system")
