"""`rabbet doctor`'s checks of Rabbet's own programs, made through the API server alone."""

import time
from collections.abc import Iterator
from datetime import timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from certs.authority import CertificateError, parse_certificates
from certs.stores import SECRET
from rabbet.api.meta import Meta
from rabbet.cli.doctor.check import CheckContext, CheckResult, Result
from rabbet.kube import kinds
from rabbet.kube.client import ApiError
from rabbet.kube.gates import LONGEST_GATE, gated_pods
from rabbet.reports.events import latest_event
from rabbet.reports.installation import BINDER_LEASE
from rabbet.reports.wording import counted, span
from rabbet.schema.reviewed import REVIEWED_SPEC
from rabbet.state.config_map import read_saved_state

_RENEW_BY = timedelta(days=14)
_NO_CLASS = "rabbet-doctor-no-such-class"
_PROBE = {
    "apiVersion": kinds.NODE_POOL.api_version,
    "kind": kinds.NODE_POOL.name,
    "metadata": {"name": "rabbet-doctor-dry-run"},
    "spec": {
        "template": {
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": _NO_CLASS},
                "requirements": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}],
            }
        }
    },
}


def webhook(context: CheckContext) -> Iterator[CheckResult]:
    """Checks with a dry run that the API server can reach the webhook."""
    if context.hook is None:
        yield CheckResult(Result.FAIL, "MutatingWebhookConfiguration rabbet is missing", "install the chart again")
        return
    fix = f"{context.logs('webhook')}; if it runs, let the control plane reach its port, or set webhook.hostNetwork"
    began, warnings = time.monotonic(), list[str]()
    try:
        answer = context.client.request(
            "POST", kinds.NODE_POOL.path(), _PROBE, query={"dryRun": "All"}, timeout=40, on_warning=warnings.append
        )
    except ApiError as error:
        if context.hook.name not in str(error):
            raise
        yield CheckResult(Result.FAIL, f"NodePools and NodeClasses cannot be written: {error}", fix)
        return
    # While Rabbet stands by, the webhook adds no annotation, but it still warns of the missing NodeClass.
    has_warned = any(_NO_CLASS in each for each in warnings)
    if has_warned or REVIEWED_SPEC in kinds.NODE_POOL.decode(answer).meta.annotations:
        yield CheckResult(Result.OK, f"it reviewed a dry run in {(time.monotonic() - began) * 1000:.0f} ms")
    else:
        yield CheckResult(Result.FAIL, "the API server cannot reach it, so changes go in unreviewed and unaudited", fix)


def certificates(context: CheckContext) -> Iterator[CheckResult]:
    trusted = _parse(context.hook.client_config.ca_bundle) if context.hook else None
    if trusted == []:
        yield CheckResult(Result.FAIL, "the webhook's configuration has no caBundle", context.logs("webhook"))
    for program in ("webhook", "extender"):
        key = f"{context.namespace}/rabbet-{program}-cert"
        # The chart has cert-manager write to a Secret of another name.
        secret = context.client.get(SECRET, key) or context.client.get(SECRET, f"{key}-managed")
        chain = _parse(secret.data.get("tls.crt", b"")) if secret else []
        fix = f"{context.logs(program)}; it renews its own, unless cert-manager or you supply it"
        if secret is None:
            yield CheckResult(Result.SKIP, f"not checked: there is no Secret {key}")
        elif not chain:
            yield CheckResult(Result.FAIL, f"Secret {secret.meta.key} holds no certificate", fix)
        elif (left := chain[0].not_valid_after_utc - context.now) <= timedelta():
            yield CheckResult(Result.FAIL, f"the {program}'s expired {span(-left)} ago", fix)
        elif program == "webhook" and trusted and not any(_signed(each, ca) for each in chain for ca in trusted):
            yield CheckResult(Result.FAIL, "the webhook's is not signed by its configuration's caBundle", fix)
        else:
            is_late = left < min(_RENEW_BY, (chain[0].not_valid_after_utc - chain[0].not_valid_before_utc) / 4)
            message = f"the {program}'s is valid for {span(left)} more"
            yield CheckResult(Result.WARN, message, fix) if is_late else CheckResult(Result.OK, message)


def _parse(pem: bytes) -> list[x509.Certificate]:
    try:
        return list(parse_certificates(pem))
    except CertificateError:
        return []


def _signed(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return certificate == authority
    return True


def extender(context: CheckContext) -> Iterator[CheckResult]:
    """Checks the extender's reports of calls, since the API does not show the scheduler's configuration."""
    if context.leadership.standby:
        yield CheckResult(Result.SKIP, "not checked: it reports no calls while Rabbet stands by")
        return
    lease = Meta(BINDER_LEASE, context.namespace)
    called = latest_event(context.client, lease, "SchedulerCalled")
    is_steering = read_saved_state(context.client, context.namespace).published_settings.is_steering
    if called and called.at and is_steering:
        yield CheckResult(Result.OK, f"it is registered: a scheduler called it {span(context.now - called.at)} ago")
    elif called:
        fix = "set the chart's extender.registered, so that consolidation makes use of it"
        yield CheckResult(Result.WARN, "a scheduler calls it, but the provisioner does not know that", fix)
    elif is_steering:
        fix = "if pods were scheduled since, register it (docs/getting-started/install.md) or unset extender.registered"
        yield CheckResult(Result.WARN, "it is said to be registered, but no scheduler has called it lately", fix)
    else:
        yield CheckResult(Result.OK, "no scheduler calls it, which is normal on EKS")


def steering(context: CheckContext) -> Iterator[CheckResult]:
    """Checks that no scheduling gate is left behind, and that the provisioner can rely on gates."""
    stuck = [
        pod for pod in gated_pods(context.client) if context.now - (pod.created_at or context.now) > 2 * LONGEST_GATE
    ]
    if stuck:
        message = f"Rabbet's scheduling gate is stuck on {counted(len(stuck), 'pod')}, such as {stuck[0].key}"
        yield CheckResult(Result.FAIL, message, f"run `rabbet ungate`; {context.logs('provisioner')}")
    elif context.leadership.standby:
        yield CheckResult(Result.SKIP, "not checked: no pod is gated while Rabbet stands by")
    elif problem := read_saved_state(context.client, context.namespace).published_settings.gate_problem:
        fix = "let the control plane reach the webhook, or set the chart's settings.steeringGates to false"
        yield CheckResult(Result.WARN, f"disruptions are unsteered: {problem}", fix)
    elif problem is None:
        yield CheckResult(Result.OK, "scheduling gates are not used")
    else:
        yield CheckResult(Result.OK, "evicted pods' successors are steered by scheduling gate and nomination")
