from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest

from certs.authority import issue_server, new_authority
from rabbet.cli.doctor.run import run_checks
from rabbet.kube.client import ApiError, Client, NotFoundError

DAY = timedelta(days=1)
AUTHORITY = new_authority("test", datetime.now(UTC) - 200 * DAY, 3650 * DAY)
CRDS = ("nodepools.karpenter.sh", "nodeclaims.karpenter.sh", "ec2nodeclasses.karpenter.k8s.aws")


class Cluster(Client):
    """Holds objects as `plural/name`. Any other does not exist, and every collection is empty."""

    def __init__(self, objects, is_forbidden=lambda path: False):
        self.credentials = SimpleNamespace(server="https://127.0.0.1:1")
        self._objects, self._is_forbidden = objects, is_forbidden

    def request(self, method, path, body=None, *, query=None, **_):
        if self._is_forbidden(f"{path}?{query}"):
            raise ApiError(403, "Forbidden", f"it is forbidden: cannot read {path}")
        if method == "POST" or path == "/api" or "limit" in (query or {}):
            return msgspec.json.encode(body or {"metadata": {}, "items": []})
        plural, name = path.split("/")[-2:]
        if (found := self._objects.get(f"{plural}/{name}")) is None:
            raise NotFoundError(404, "NotFound", f"{name} not found")
        return msgspec.json.encode({"metadata": {"name": name, "namespace": "kube-system"}, **found})


def told(check, objects, **more):
    examination = run_checks(Cluster(objects, **more), None)
    rows = [row for row in examination.checks if row.check == check]
    assert all(row.fix and not examination.healthy for row in rows if row.result == "fail")
    return [f"{row.result}: {row.message}" + (f" ({row.fix})" if row.fix else "") for row in rows]


def crd(*versions, conversion="None"):
    served = [{"name": name, "served": True} for name in versions]
    return {"spec": {"versions": served, "conversion": {"strategy": conversion}}}


@pytest.mark.parametrize(
    ("of_pools", "says"),
    [
        (crd("v1", "v1beta1"), "ok: all three are installed, and take v1 and v1beta1 manifests"),
        (crd("v1"), "ok: all three are installed, and take v1 manifests"),
        (None, "fail: nodepools.karpenter.sh is missing (kubectl apply"),
        (crd("v1beta1"), "fail: nodepools.karpenter.sh does not serve v1 (upgrade Karpenter"),
        (crd("v1", "v1beta1", conversion="Webhook"), "without it even listing can fail (upgrade Karpenter"),
    ],
    ids=["rabbet's", "karpenter's", "missing", "too old", "converted"],
)
def test_each_crd_must_serve_v1_by_itself(of_pools, says):
    definitions = dict.fromkeys(CRDS, crd("v1", "v1beta1")) | {CRDS[0]: of_pools}
    [row] = told("crds", {f"customresourcedefinitions/{name}": each for name, each in definitions.items()})
    assert says in row


def webhook_with(days_old, authority=AUTHORITY, secret="rabbet-webhook-cert"):
    leaf = issue_server(authority, ["127.0.0.1"], datetime.now(UTC) - days_old * DAY, 90 * DAY)
    hook = {"name": "admit.rabbet.sh", "clientConfig": {"caBundle": AUTHORITY.chain_pem()}}
    return {
        "mutatingwebhookconfigurations/rabbet": {"webhooks": [hook]},
        f"secrets/{secret}": {"data": {"tls.crt": leaf.chain_pem()}},
    }


@pytest.mark.parametrize(
    ("objects", "says"),
    [
        (webhook_with(0.5), "ok: the webhook's is valid for 89d more"),
        (webhook_with(84.5), "warn: the webhook's is valid for 5d more"),
        (webhook_with(93.5), "fail: the webhook's expired 3d ago"),
        (webhook_with(93.5, secret="rabbet-webhook-cert-managed"), "fail: the webhook's expired 3d ago"),
        (webhook_with(0, new_authority("other", datetime.now(UTC), 365 * DAY)), "fail: the webhook's is not signed"),
        (
            webhook_with(0) | {"secrets/rabbet-webhook-cert": {}},
            "fail: Secret kube-system/rabbet-webhook-cert holds",
        ),
        (webhook_with(0, secret="other"), "skip: not checked: there is no Secret kube-system/rabbet-webhook-cert"),
    ],
    ids=["fresh", "late", "expired", "cert-manager's", "untrusted", "empty", "missing"],
)
def test_the_webhooks_certificate_must_be_current_and_trusted(objects, says):
    assert told("certificates", objects)[0].startswith(says)


def test_a_dead_provisioner_fails_even_for_one_who_may_read_only_its_lease():
    def is_forbidden(path):
        return "rabbet-binder" in path or "webhookconfigurations" in path

    assert told("provisioner", {}, is_forbidden=is_forbidden)[0].startswith("fail: none has led yet")
    assert told("binder", {}, is_forbidden=is_forbidden)[0].startswith("skip: not checked: cannot read")
