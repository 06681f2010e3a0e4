"""`rabbet values`, and what `rabbet doctor` says about who leads and about settings."""

import copy
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest
import yaml
from typer.testing import CliRunner

from provisioner.settings import ProvisionerSettings
from rabbet.cli.doctor.run import run_checks
from rabbet.cli.main import app
from rabbet.kube.client import ApiError, Client, NotFoundError
from rabbet.program.settings import load_settings, show
from rabbet.reports.karpenter_settings import SHARED
from rabbet.sandbox import chart
from rabbet.sandbox.bundled import parse_manifests

LEASE = "karpenter-leader-election"


class Cluster(Client):
    def __init__(self, *objects, forbidden=()):
        self.credentials = SimpleNamespace(server="https://127.0.0.1:1")
        self.objects, self._forbidden = list(objects), forbidden

    def request(self, method, path, body=None, *, query=None, **_):
        if method == "POST" or path == "/api":
            return msgspec.json.encode(body or {})
        *_, namespace, plural, name = ["", "", *f"{path}/".split("/")] if query else path.split("/")
        if plural in self._forbidden:
            raise ApiError(403, "Forbidden", f"it is forbidden: cannot read {plural}")
        found = [each for each in self.objects if f"{each['kind'].lower()}s" == plural]
        if name := name or (query or {}).get("fieldSelector", "").partition("metadata.name=")[2]:
            found = [each for each in found if each["metadata"]["name"] == name]
        if query:
            return msgspec.json.encode({"metadata": {}, "items": found})
        for each in found:
            if each["metadata"]["namespace"] == namespace:
                return msgspec.json.encode(each)
        raise NotFoundError(404, "NotFound", f"{name} not found")


def stored(kind, name, namespace="scaling", **fields):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def karpenter(replicas=2, variables=None, pod=None, name="nodes", **container):
    variables = {"KARPENTER_SERVICE": name, "CLUSTER_NAME": "demo", **(variables or {})}
    env = [{"name": key, "value" if isinstance(value, str) else "valueFrom": value} for key, value in variables.items()]
    spec = {"containers": [{"name": "controller", "image": "example.test/k:1.9.0", "env": env, **container}]}
    template = {"spec": {**spec, **(pod or {})}}
    return stored("Deployment", name, spec={"replicas": replicas, "template": template}, status={"replicas": replicas})


def lease(holder, namespace, seconds_ago=0, name=LEASE):
    renewed = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed}
    return stored("Lease", name, namespace, spec=spec)


def told(check, cluster, namespace=None):
    return [f"{row.result}: {row.message}" for row in run_checks(cluster, namespace).checks if row.check == check]


def rabbets(**more):
    return lease("pod-r_rabbet_1", "kube-system", **more)


def karpenters(**more):
    return lease("pod-k_1", "scaling", **more)


@pytest.mark.parametrize(
    ("objects", "says"),
    [
        (lambda: [rabbets()], "ok: Rabbet leads, because no Deployment runs Karpenter"),
        (lambda: [rabbets(), karpenter(0)], "ok: Rabbet leads, because Karpenter's Deployment scaling/nodes is scaled"),
        (lambda: [rabbets(), karpenters(seconds_ago=20)], "ok: Rabbet leads"),
        (
            lambda: [karpenters(), karpenter()],
            "ok: Karpenter leads, because Karpenter's Deployment scaling/nodes wants",
        ),
        (lambda: [karpenter(args=["--disable-leader-election"])], "ok: Karpenter leads"),
        (lambda: [rabbets(), karpenters()], "fail: there is more than one leader: Rabbet (pod-r) holds Lease kube-sys"),
        (
            lambda: [rabbets(), karpenters(name="own"), karpenter(0, {"LEADER_ELECTION_NAME": "own"})],
            "fail: there is more than one leader",
        ),
        (
            lambda: [rabbets(), karpenter()],
            "fail: Rabbet (pod-r) holds Lease kube-system/karpenter-leader-election, th",
        ),
        (lambda: [karpenter()], "fail: nobody leads: Karpenter's Deployment scaling/nodes wants 2 replicas"),
        (lambda: [rabbets(seconds_ago=600)], "fail: nobody leads, and no Karpenter wants replicas"),
    ],
)
@pytest.mark.parametrize("namespace", [None, "kube-system"])
def test_doctor_says_who_leads_and_why_whatever_the_namespaces(objects, says, namespace):
    [row] = told("leader", Cluster(*objects()), namespace)
    assert row.startswith(says)


def test_doctor_does_not_vouch_for_the_leader_without_reading_deployments():
    assert told("leader", Cluster(rabbets(), forbidden=["deployments"]))[0].startswith("skip: Rabbet (pod-r) holds")


def test_standing_by_is_no_failure_unless_the_provisioner_could_not_take_over():
    cluster = Cluster(karpenter(), karpenters())
    assert told("provisioner", cluster)[0].startswith("warn: Rabbet stands by")
    assert told("binder", cluster) == ["fail: Rabbet is not installed"]
    cluster.objects.append(lease("", "kube-system", name="rabbet-binder"))
    assert told("binder", cluster)[0].startswith("ok: it stands by")

    cluster.objects.append(provisioner("--set=settings.clusterName=demo"))
    assert told("provisioner", cluster) == ["fail: none of its pods is ready, so it could not take over"]


def provisioner(*arguments):
    manifests = parse_manifests(
        chart.render("--set=image.repository=example.test/rabbet,crds.install=false", *arguments)
    )
    return next(m for m in manifests if (m["kind"], m["metadata"]["name"]) == ("Deployment", "rabbet-provisioner"))


@pytest.fixture
def values(monkeypatch):
    def run(cluster, *arguments):
        monkeypatch.setattr(Client, "connect", lambda *_, **__: cluster)
        return CliRunner().invoke(app, ["values", *arguments])

    return run


def test_the_values_give_the_provisioner_every_setting_and_doctor_fails_until_they_do(values, tmp_path):
    variables = {
        "LOG_LEVEL": "debug",
        "METRICS_PORT": "8000",
        "MEMORY_LIMIT": {"resourceFieldRef": {"containerName": "controller", "resource": "limits.memory"}},
        "FEATURE_GATES": "ReservedCapacity=false,SpotToSpotConsolidation=true,NodeOverlay=false",
        "RESERVED_ENIS": {"configMapKeyRef": {"name": "tuning", "key": "enis"}},
        "HTTPS_PROXY": {"secretKeyRef": {"name": "proxy", "key": "url"}},
        "INTERRUPTION_QUEUE": "$(CLUSTER_NAME)-events",
        "VM_MEMORY_OVERHEAD_PERCENT": "0",
        "PREFERENCE_POLICY": "Respect",
        "BATCH_MAX_DURATION": "1m30.5s",
        "AMI_REFRESH_INTERVAL": "5m",
        "DISABLE_DRY_RUN": "1",
    }
    volume, mount = {"name": "ca", "configMap": {"name": "ca"}}, {"name": "ca", "mountPath": "/etc/ca"}
    tolerations = [{"key": "system", "operator": "Exists"}]
    account = stored("ServiceAccount", "nodes")
    account["metadata"]["annotations"] = {"eks.amazonaws.com/role-arn": "role", "meta.helm.sh/release-name": "nodes"}
    cluster = Cluster(
        karpenter(
            variables=variables,
            args=["--isolated-vpc", "--preference-policy", "Ignore", "-kube-client-qps=50"],
            envFrom=[{"configMapRef": {"name": "shared"}}, {"secretRef": {"name": "keys"}, "prefix": "AWS_"}],
            volumeMounts=[mount],
            pod={"volumes": [volume], "tolerations": tolerations, "serviceAccountName": "nodes"},
        ),
        stored("ConfigMap", "tuning", data={"enis": "1"}),
        stored("ConfigMap", "shared", data={"MIN_VALUES_POLICY": "BestEffort", "CLUSTER_NAME": "overridden"}),
        stored("Secret", "keys", data={"SECRET_ACCESS_KEY": "aGlkZGVu"}),
        account,
    )

    written = values(cluster)

    assert written.exit_code == 0
    assert "aGlkZGVu" not in written.output
    assert yaml.safe_load(written.stdout)["serviceAccount"] == {"annotations": {"eks.amazonaws.com/role-arn": "role"}}
    (tmp_path / "values.yaml").write_text(written.stdout)
    installed = provisioner(f"--values={tmp_path / 'values.yaml'}")
    pod = installed["spec"]["template"]["spec"]
    env = {each["name"]: each.get("value", each.get("valueFrom")) for each in pod["containers"][0]["env"]}
    got = load_settings(ProvisionerSettings, "test", [], {k: v for k, v in env.items() if isinstance(v, str)})
    assert (got.cluster_name, got.interruption_queue, got.log_level) == ("demo", "demo-events", "debug")
    assert (got.reserved_enis, got.vm_memory_overhead_percent, got.kube_client_qps) == (1, 0, 50)
    assert (got.isolated_vpc, got.disable_dry_run, got.metrics_port) == (True, True, 8080)
    assert (got.preference_policy, got.min_values_policy) == ("Ignore", "BestEffort")
    assert (got.batch_max_duration.total_seconds(), got.ami_refresh_interval.total_seconds()) == (90.5, 300)
    assert (got.is_enabled("SpotToSpotConsolidation"), got.is_enabled("ReservedCapacity")) == (True, False)
    assert env["HTTPS_PROXY"] == variables["HTTPS_PROXY"]
    assert env["AWS_SECRET_ACCESS_KEY"] == {"secretKeyRef": {"name": "keys", "key": "SECRET_ACCESS_KEY"}}
    assert "MEMORY_LIMIT" not in env
    assert (pod["tolerations"], pod["volumes"][-1], pod["containers"][0]["volumeMounts"][-1]) == (
        tolerations,
        volume,
        mount,
    )
    assert pod["automountServiceAccountToken"] is True

    def findings(deployment):
        return told("settings", Cluster(*cluster.objects, deployment))

    assert findings(installed) == ["ok: the provisioner has the settings of Karpenter's Deployment scaling/nodes"]
    plain = findings(provisioner("--set=settings.clusterName=demo"))
    assert "fail: RESERVED_ENIS is 1 in Karpenter and 0 in Rabbet (Deployment scaling/nodes)" in plain
    assert len(plain) == 14
    edited = copy.deepcopy(installed)
    edited["spec"]["template"]["spec"]["containers"][0]["args"] = ["--reserved-enis=2"]
    assert findings(edited) == ["fail: RESERVED_ENIS is 1 in Karpenter and 2 in Rabbet (Deployment scaling/nodes)"]


def test_the_defaults_that_are_compared_are_the_provisioners_own():
    own = ProvisionerSettings(cluster_name="demo")
    defaults = {name: shared.default for name, shared in SHARED.items() if shared.default}

    assert {name: show(getattr(own, name.lower())) for name in defaults} == defaults


def test_a_karpenter_from_before_reserved_capacity_keeps_that_gate_off(values):
    written = values(Cluster(karpenter(image="example.test/karpenter/controller:1.1.5")))

    assert yaml.safe_load(written.stdout)["settings"]["featureGates"]["reservedCapacity"] is False


def test_a_feature_that_rabbet_lacks_is_named_by_both_commands(values):
    cluster = Cluster(karpenter(variables={"IGNORE_DRA_REQUESTS": "false", "FEATURE_GATES": "Teleport=true"}))

    written = values(cluster)

    assert written.exit_code == 1
    for name in ("IGNORE_DRA_REQUESTS=false", "Teleport=true"):
        assert f"does not support {name}" in written.stderr
        assert any(row.startswith("fail") and name in row for row in told("settings", cluster))


@pytest.mark.parametrize(
    ("objects", "arguments", "says"),
    [
        ([], [], "no Deployment runs Karpenter"),
        ([karpenter(), karpenter(name="more")], [], "choose one with --deployment: scaling/nodes, scaling/more"),
        ([karpenter()], ["--deployment=nodes"], "write NAMESPACE/NAME"),
        ([karpenter()], ["--deployment=scaling/other"], "scaling/other is not a Deployment of Karpenter"),
        ([karpenter(envFrom=[{"configMapRef": {"name": "gone"}}])], [], "ConfigMap scaling/gone is missing"),
    ],
)
def test_no_values_are_written_from_a_guess(values, objects, arguments, says):
    written = values(Cluster(*objects), *arguments)

    assert (written.exit_code, written.stdout) == (2, "")
    assert says in written.stderr
