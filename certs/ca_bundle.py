"""Keeps the `caBundle` of a MutatingWebhookConfiguration current, so that the API server trusts the webhook."""

from contextlib import suppress

import msgspec
import structlog
from msgspec import Struct, field

from certs.authority import CertificateError, encode_certificates, parse_certificates
from certs.rotation import Bundle
from rabbet.api.meta import Meta
from rabbet.kube.client import STRATEGIC_PATCH, Client, with_resource_version
from rabbet.kube.kinds import Kind

log = structlog.get_logger()

_INJECTOR_PREFIX = "cert-manager.io/inject-"


class _ClientConfig(Struct, frozen=True, rename="camel"):
    ca_bundle: bytes = b""


class _Webhook(Struct, frozen=True, rename="camel"):
    name: str
    client_config: _ClientConfig


class Configuration(Struct, frozen=True):
    """The parts of a MutatingWebhookConfiguration that hold the `caBundle`."""

    meta: Meta = field(name="metadata")
    webhooks: tuple[_Webhook, ...] = ()


_KIND = Kind(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    msgspec.json.Decoder(Configuration).decode,
)


class CaBundle:
    """Reads and patches the `caBundle` of one MutatingWebhookConfiguration."""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name

    def read(self) -> Configuration | None:
        """The configuration to patch. None if there is none, or if cert-manager manages it."""
        found = self._client.get(_KIND, self._name)
        return None if not found or any(key.startswith(_INJECTOR_PREFIX) for key in found.meta.annotations) else found

    def publish(self, configuration: Configuration, bundle: Bundle) -> None:
        """Patches the `caBundle`.

        `configuration` must have been read before `bundle`: a slow replica then cannot put an old bundle back.
        """
        hooks = [
            _Webhook(hook.name, _ClientConfig(wanted))
            for hook in configuration.webhooks
            if (wanted := ca_bundle(bundle, hook.client_config.ca_bundle)) != hook.client_config.ca_bundle
        ]
        if hooks:
            patch = {"metadata": with_resource_version(configuration.meta), "webhooks": hooks}
            self._client.patch(_KIND, self._name, patch, content_type=STRATEGIC_PATCH)
            log.info("caBundle updated", configuration=self._name)


def ca_bundle(bundle: Bundle, present: bytes) -> bytes:
    if bundle.authority:
        return encode_certificates(bundle.trusted)
    # Supplied files reach each replica at a different time, so the authority before this one has to stay.
    known = []
    with suppress(CertificateError):
        known = list(parse_certificates(present))
    if all(authority in known for authority in bundle.trusted):
        return present
    earlier = [authority for authority in known if authority not in bundle.trusted]
    return encode_certificates([*bundle.trusted, *earlier[: len(bundle.trusted)]])
