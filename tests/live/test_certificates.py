import base64
import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from certs.authority import parse_certificates
from certs.rotation import Bundle, RotationPolicy
from certs.stores import SecretStore
from testkit.driver import until
from testkit.manifests import node_pool

HOOKS = "MutatingWebhookConfiguration"
POLICY = RotationPolicy(("127.0.0.1",))

pytestmark = pytest.mark.sandbox(
    programs=("webhook",), replicas=2, settings={"CERT_LIFETIME": "30s", "CA_LIFETIME": "36s"}
)


def secret(name, files=None):
    data = {key: base64.b64encode(pem).decode() for key, pem in (files or {}).items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default"}, "data": data}


def test_no_apply_fails_while_the_authority_and_the_certificate_rotate(control_plane):
    cluster = control_plane
    before = cluster.get(HOOKS, "rabbet")["webhooks"]
    strict = [hook | {"failurePolicy": "Fail", "timeoutSeconds": 30} for hook in before]
    cluster.patch(HOOKS, "rabbet", {"webhooks": strict})

    def trusted():
        return parse_certificates(
            base64.b64decode(cluster.get(HOOKS, "rabbet")["webhooks"][0]["clientConfig"]["caBundle"])
        )

    first, rounds, seen = trusted()[0], itertools.count(), set()

    def apply_and_look():
        # A refusal, or a webhook that cannot be reached, raises.
        cluster.apply(node_pool(limits={"cpu": str(100 + next(rounds))}))
        seen.add(now := trusted())
        return first not in now

    until(apply_and_look, "the first authority to be dropped")
    apply_and_look()
    assert any(len(authorities) == 2 and first in authorities for authorities in seen)
    assert all(cluster.log(name).count("serving a certificate") >= 2 for name in ("webhook", "webhook-2"))
    assert "PRIVATE KEY" not in cluster.log("webhook") + cluster.log("webhook-2")
    after = cluster.get(HOOKS, "rabbet")["webhooks"]
    for hook in (*strict, *after):
        del hook["clientConfig"]["caBundle"]
    assert after == strict


@pytest.mark.parametrize("name", ["missing", "empty"])
def test_replicas_that_start_at_once_serve_the_same_certificate(control_plane, name):
    control_plane.apply(secret("empty"))
    source = SecretStore(control_plane.client, "default", name, POLICY)
    with ThreadPoolExecutor(8) as pool:
        bundles = set(pool.map(lambda _: source.load(datetime.now(UTC), None), range(8)))
    assert bundles == {source.load(datetime.now(UTC), None)}


def test_a_supplied_certificate_is_served_and_never_replaced(control_plane):
    now = datetime.now(UTC)
    theirs = Bundle().renewed(RotationPolicy(("example.test",)), now)
    stored = control_plane.apply(secret("theirs", Bundle(theirs.trusted, None, theirs.leaf).files()))
    source = SecretStore(control_plane.client, "default", "theirs", POLICY)
    assert source.load(now + timedelta(days=89), None).leaf == theirs.leaf
    assert control_plane.get("Secret", "theirs", "default") == stored
