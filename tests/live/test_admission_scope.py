"""Whom the webhook answers, what it leaves alone, and what the API server enforces while it is down."""

import base64
import json
import ssl

import pytest
import urllib3

from rabbet.api import names
from rabbet.api.karpenter.ownership import is_ours
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.kube.client import ApiError
from rabbet.schema.reviewed import REVIEWED_SPEC
from testkit.driver import deployment, until
from testkit.manifest_builders import NODE, node_class, old_class, old_pool, pool
from tests.deploy.test_chart import rendered
from tests.live.test_admission import api, audit_log, named, try_out  # noqa: F401
from tests.webhook.conftest import Webhook

pytestmark = pytest.mark.sandbox(programs=("webhook",))

OURS = AwsCloud().class_kind.class_type
CONFIGURATION = "MutatingWebhookConfiguration"
PROTECTED = {"metadata.annotations": {names.PROTECT: "true"}}
RESERVED = node_class({"spec.tags": {"aws:team": "web"}})
REFERENCES = [
    {},
    {"kind": "EC2NodeClass"},
    {"kind": "", "apiVersion": "karpenter.k8s.aws/v1beta1"},
    {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"},
    {"group": "karpenter.k8s.aws", "kind": "OtherNodeClass"},
    {"group": "example.com", "kind": "EC2NodeClass"},
    {"group": "eks.amazonaws.com", "kind": "NodeClass"},
    {"apiVersion": "karpenter.azure.com/v1alpha2"},
]


@pytest.fixture
def cluster(api):  # noqa: F811
    return api


def referring(reference, name="default"):
    return named(pool({f"{NODE}.nodeClassRef": {"name": "default", **reference}} | PROTECTED), name)


def refusal_to_delete(cluster, kind, name):
    try:
        cluster.request("DELETE", cluster.path(kind, name) + "?dryRun=All")
    except ApiError as error:
        return str(error)
    return ""


def set_failure_policy(cluster, policy):
    webhook, *others = cluster.get(CONFIGURATION, "rabbet")["webhooks"]
    wanted, *_ = rendered(f"--set=webhook.failurePolicy={policy}")[CONFIGURATION, "rabbet"]["webhooks"]
    cluster.patch(CONFIGURATION, "rabbet", {"webhooks": [wanted | {"clientConfig": webhook["clientConfig"]}, *others]})


def test_another_providers_pool_is_stored_as_written_and_a_misspelt_one_is_warned_of(cluster):
    theirs = referring({"group": "eks.amazonaws.com", "kind": "NodeClass"})
    status, stored, warnings = try_out(cluster, theirs)
    assert (status, stored["spec"], warnings) == (201, theirs["spec"], [])
    assert stored["metadata"]["annotations"] == theirs["metadata"]["annotations"]
    (warning,) = try_out(cluster, referring({"group": "karpenter.k8s.aws", "kind": "EC2Nodeclass"}))[2]
    assert "leaves this NodePool alone" in warning


def test_protection_holds_while_the_webhook_is_down_and_only_for_what_is_ours(cluster):
    cluster.apply(old_class(PROTECTED), named(old_pool(), "unprotected"))
    cluster.kill("webhook")
    until(lambda: refusal_to_delete(cluster, "EC2NodeClass", "default"), "the policy")

    with pytest.raises(ApiError, match=f"kubectl annotate ec2nodeclass default {names.PROTECT}-"):
        cluster.delete("EC2NodeClass")
    for index, reference in enumerate(REFERENCES):
        stored = cluster.apply(referring(reference, f"pool-{index}"))
        refusal = refusal_to_delete(cluster, "NodePool", f"pool-{index}")
        assert f"kubectl annotate nodepool pool-{index} " in refusal if is_ours(stored, OURS) else refusal == "", (
            reference
        )
    assert refusal_to_delete(cluster, "NodePool", "unprotected") == ""
    cluster.patch("EC2NodeClass", "default", {"metadata": {"annotations": {names.PROTECT: "false"}}})
    cluster.delete("EC2NodeClass", "default")
    assert cluster.list("EC2NodeClass") == []


def test_a_webhook_that_is_down_and_fails_closed_stops_neither_another_provider_nor_karpenter(cluster):
    cluster.apply(pool())
    cluster.kill("webhook")
    set_failure_policy(cluster, "Fail")
    try:
        until(lambda: try_out(cluster, pool())[0] == 500, "the new failure policy")
        for reference in REFERENCES:
            manifest = referring(reference)
            assert try_out(cluster, manifest)[0] == (500 if is_ours(manifest, OURS) else 201), reference

        def patch_as(account, patch):
            user = ("--as", f"system:serviceaccount:kube-system:{account}", "--as-group=system:masters")
            return cluster.kubectl(
                *user, "patch", "nodepool/default", "--type=merge", "-p", json.dumps(patch), check=False
            )

        hashed = {"metadata": {"annotations": {names.POOL_HASH: "1"}}}
        assert "failed calling webhook" in patch_as("deployer", hashed).stderr
        assert "failed calling webhook" in patch_as("karpenter", {"spec": {"weight": 5}}).stderr
        assert patch_as("karpenter", hashed).stderr == ""
    finally:
        set_failure_policy(cluster, "Ignore")


def test_the_webhook_only_warns_for_as_long_as_karpenter_wants_replicas(cluster):
    assert try_out(cluster, RESERVED)[0] == 422
    cluster.apply(deployment("karpenter", 2))
    try:
        until(lambda: try_out(cluster, RESERVED)[0] == 201, "the webhook to stand by")
        assert "once it leads: spec.tags" in try_out(cluster, RESERVED)[2][0]
        stored = cluster.apply(pool())
        assert (stored["spec"], stored["metadata"].get("annotations")) == (pool()["spec"], None)
    finally:
        cluster.scale("karpenter", 0)
    until(lambda: try_out(cluster, RESERVED)[0] == 422, "the webhook to refuse again")


def test_only_the_api_servers_certificate_makes_a_verified_record(cluster, tmp_path):
    """Last in the file, since it restarts the API server."""

    def call_directly(name):
        secret = cluster.get("Secret", "rabbet-webhook-cert", "kube-system")
        context = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())
        with urllib3.PoolManager(ssl_context=context, timeout=60) as http:
            url = f"{cluster.url('webhook', 'https')}/admit"
            return http.request("POST", url, json=Webhook.review(named(pool(), name))).status

    def is_verified(name):
        return [record["verified"] for record in audit_log(cluster) if record["name"] == name]

    assert (call_directly("unchecked"), is_verified("unchecked")) == (200, [False])

    pki = cluster.layout.pki
    user = {"client-certificate": str(pki / "client.crt"), "client-key": str(pki / "client.key")}
    (tmp_path / "users").write_text(
        json.dumps({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]})
    )
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    plugin = version | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(tmp_path / "users")}
    plugins = [{"name": "MutatingAdmissionWebhook", "configuration": plugin}]
    (tmp_path / "admission").write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    cluster.kill("kube-apiserver")
    cluster.configure(
        flags={"kube-apiserver": [f"--admission-control-config-file={tmp_path / 'admission'}"]},
        # The name in the sandbox's one client certificate.
        settings={"CLIENT_CA_FILE": str(cluster.layout.ca_file), "CLIENT_NAMES": "system:kube-scheduler"},
    )

    until(lambda: REVIEWED_SPEC in try_out(cluster, named(pool(), "real"))[1]["metadata"].get("annotations", {}))
    assert is_verified("real")[-1]
    assert (call_directly("made-up"), is_verified("made-up")) == (403, [])
