"""The real helm and kubectl against the real API server. Nothing runs the pods here; the sandbox runs the programs."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from string import Template

import pytest

from rabbet.sandbox import binaries, chart, installation
from rabbet.sandbox.bundled import DEPLOY, parse_manifests
from rabbet.sandbox.credentials import write_kubeconfig
from rabbet.sandbox.processes import Command
from testkit.driver import example, node, pod, until
from testkit.gitops import AS_THE_TOOL, assert_in_sync

OURS = "app.kubernetes.io/name=rabbet"
KINDS = (
    *("Deployment", "Service", "PodDisruptionBudget", "Secret", "ConfigMap", "MutatingWebhookConfiguration"),
    *("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("NetworkPolicy", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
)


def installed(cluster):
    return {(kind, item["metadata"]["name"]) for kind in KINDS for item in cluster.list(kind, labels=OURS)}


def helm(cluster, *arguments):
    homes = [f"HELM_{kind}_HOME={cluster.layout.root / 'helm'}" for kind in ("CACHE", "CONFIG", "DATA")]
    return cluster.run("env", *homes, binaries.install(binaries.HELM) / "helm", "--namespace=rabbet", *arguments)


def finish_ungate_job(cluster):
    """It has no node to run on here. It must come after the webhook has gone, and may patch pods."""
    until(lambda: cluster.get("Job", "rabbet-ungate", "rabbet"), "the hook's Job")
    assert not cluster.get("MutatingWebhookConfiguration", "rabbet")
    cluster.kubectl("auth", "can-i", "patch", "pods", "-A", "--as=system:serviceaccount:rabbet:rabbet-ungate")
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"conditions": conditions, **dict.fromkeys(("startTime", "completionTime"), "2026-01-01T00:00:00Z")}
    patch = ("--subresource=status", "--type=merge", f"--patch={json.dumps({'status': status})}")
    cluster.kubectl("patch", "job", "rabbet-ungate", "--namespace=rabbet", *patch)


def test_helm_installs_upgrades_and_uninstalls_keeping_its_certificates_and_at_last_the_crds(control_plane):
    cluster = control_plane
    cluster.delete("CustomResourceDefinition")
    until(lambda: not cluster.list("CustomResourceDefinition"))
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "rabbet", "labels": labels}})
    required = "--set=settings.clusterName=demo,image.repository=example.test/rabbet"

    done = helm(cluster, "install", "rabbet", DEPLOY / "chart", required)

    assert "PodSecurity" not in done.stderr
    assert "unknown field" not in done.stderr
    assert len(cluster.list("CustomResourceDefinition")) == len(installation.crds()) > 3
    assert [item["spec"]["replicas"] for item in cluster.list("Deployment", "rabbet")] == [2, 2, 2]
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
    # As the webhook would, if it ran.
    stored = cluster.get("MutatingWebhookConfiguration", "rabbet")
    issued = base64.b64encode(cluster.layout.ca_file.read_bytes()).decode()
    stored["webhooks"][0]["clientConfig"]["caBundle"] = issued
    cluster.patch("MutatingWebhookConfiguration", "rabbet", {"webhooks": stored["webhooks"]})
    cluster.patch("Secret", "rabbet-webhook-cert", {"data": {"ca.crt": issued}}, "rabbet")

    changes = "--set=image.tag=next,scheduler.enabled=true,webhook.failurePolicy=Fail"
    done = helm(cluster, "upgrade", "rabbet", DEPLOY / "chart", required, changes)

    assert "PodSecurity" not in done.stderr
    assert "unknown field" not in done.stderr
    template = cluster.get("Deployment", "rabbet-provisioner", "rabbet")["spec"]["template"]["spec"]
    assert template["containers"][0]["image"] == "example.test/rabbet:next"
    webhook, _ = cluster.get("MutatingWebhookConfiguration", "rabbet")["webhooks"]
    assert (webhook["failurePolicy"], webhook["clientConfig"]["caBundle"]) == ("Fail", issued)
    assert cluster.get("Secret", "rabbet-webhook-cert", "rabbet")["data"] == {"ca.crt": issued}
    assert ("Deployment", "rabbet-scheduler") in installed(cluster)

    with ThreadPoolExecutor(1) as background:
        uninstall = background.submit(helm, cluster, "uninstall", "rabbet", "--timeout=60s")
        finish_ungate_job(cluster)
        uninstall.result()

    assert installed(cluster) == set()
    cluster.apply(example())
    deletions = [crd["metadata"].get("deletionTimestamp") for crd in cluster.list("CustomResourceDefinition")]
    assert deletions == [None] * len(installation.crds())


def test_the_plain_yaml_applies_without_a_warning_stays_in_sync_and_can_be_taken_away(control_plane):
    text = Template((DEPLOY / "rabbet.yaml").read_text()).substitute(
        CLUSTER_NAME="demo", IMAGE_REPOSITORY="example.test/rabbet"
    )

    assert control_plane.kubectl("apply", *AS_THE_TOOL, stdin=text).stderr == ""
    assert installed(control_plane) == {(item["kind"], item["metadata"]["name"]) for item in parse_manifests(text)}
    # As the webhook would, if it ran.
    issued = base64.b64encode(control_plane.layout.ca_file.read_bytes()).decode()
    step = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": issued}
    control_plane.kubectl("patch", "mutatingwebhookconfiguration/rabbet", "--type=json", "-p", json.dumps([step]))
    control_plane.patch("Secret", "rabbet-webhook-cert", {"data": {"ca.crt": issued}}, "kube-system")
    assert_in_sync(control_plane, parse_manifests(text))

    control_plane.kubectl("delete", "-f", "-", stdin=text)
    assert installed(control_plane) == set()


@pytest.mark.sandbox(programs=("extender",), register_extender=False)
def test_the_second_scheduler_runs_under_its_roles_and_asks_the_extender(cluster, tmp_path):
    values = "--set=settings.clusterName=demo,image.repository=example.test/rabbet,scheduler.enabled=true"
    manifests = parse_manifests(chart.render(values, "--show-only=templates/scheduler.yaml"))
    cluster.apply([manifest for manifest in manifests if manifest["kind"] != "Deployment"])
    granted = cluster.request("POST", cluster.path("ServiceAccount", "rabbet-scheduler/token", "kube-system"), {})
    write_kubeconfig(tmp_path / "kubeconfig", cluster.layout, granted["status"]["token"])
    (config,) = parse_manifests(cluster.get("ConfigMap", "rabbet-scheduler", "kube-system")["data"]["config.yaml"])
    config["clientConnection"] = {"kubeconfig": str(tmp_path / "kubeconfig")}
    (tmp_path / "ca.crt").write_bytes(installation.extender_ca(cluster))
    addresses = {"urlPrefix": cluster.url("extender", "https"), "tlsConfig": {"caFile": str(tmp_path / "ca.crt")}}
    config["extenders"][0] |= addresses
    (tmp_path / "config").write_text(json.dumps(config))
    argv = [str(cluster.layout.bin_dir / "kube-scheduler"), f"--config={tmp_path / 'config'}", "--secure-port=0"]

    def filter_calls():
        return cluster.metric("extender", "rabbet_extender_request_duration_seconds_count", verb="filter")

    before = filter_calls()
    cluster.sandbox.processes.start("second-scheduler", Command(argv))
    cluster.create(node("by-hand"))
    cluster.apply(pod("chooser", schedulerName="rabbet-scheduler"))

    until(lambda: cluster.get("Pod", "chooser")["spec"].get("nodeName"), "the pod to be bound")
    assert filter_calls() > before
    assert cluster.get("Lease", "rabbet-scheduler", "kube-system")["spec"]["holderIdentity"]
    assert "forbidden" not in cluster.log("second-scheduler")
    cluster.sandbox.processes.stop(["second-scheduler"], grace_seconds=0)
