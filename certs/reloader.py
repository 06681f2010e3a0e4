"""Reloads the server's TLS certificate. On any error, the last good one stays in use."""

import math
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog
from cryptography import x509
from prometheus_client import Gauge

from certs.authority import CertificateError, encode_certificates, parse_certificates
from certs.ca_bundle import CaBundle
from certs.rotation import Bundle
from certs.stores import Store
from certs.tls import server_context
from rabbet.kube.client import ApiError, ConflictError
from rabbet.kube.loops import run_forever

log = structlog.get_logger()

_DAYS_LEFT = Gauge("rabbet_certificate_expiry_days", "Days until a certificate in use expires.", ["certificate"])


class Reloader:
    """A background loop that renews the certificates, publishes the CA and swaps the TLS context."""

    def __init__(
        self,
        store: Store,
        leaf_lifetime: timedelta,
        ca_bundle: CaBundle | None = None,
        client_ca_file: Path | None = None,
    ) -> None:
        self._store, self._ca_bundle, self._client_ca_file = store, ca_bundle, client_ca_file
        self._interval_seconds = min(10.0, leaf_lifetime.total_seconds() / 30)
        self._bundle = Bundle()
        self._client_authorities = b""
        self._published: x509.Certificate | None = None
        self._published_at = 0.0
        self.context = server_context(None)

    @property
    def is_ready(self) -> bool:
        leaf = self._bundle.leaf
        return leaf is not None and datetime.now(UTC) < leaf.expires

    def start(self) -> None:
        _DAYS_LEFT.labels("serving").set_function(self._leaf_days)
        _DAYS_LEFT.labels("ca").set_function(self._authority_days)
        run_forever("certificates", self._step)

    def refresh(self) -> None:
        """Reloads once. Raises CertificateError or ApiError.

        An error in reading or patching the webhook configuration does not stop the leaf from being renewed.
        """
        try:
            configuration = self._ca_bundle.read() if self._ca_bundle else None
        except ApiError:
            self._serve(self._store.load(datetime.now(UTC), None))
            raise
        bundle = self._store.load(datetime.now(UTC), self._settled())
        try:
            if self._ca_bundle and configuration:
                self._ca_bundle.publish(configuration, bundle)
        finally:
            self._serve(bundle)
        if bundle.authority and bundle.authority.certificate != self._published:
            self._published, self._published_at = bundle.authority.certificate, time.monotonic()

    def _settled(self) -> x509.Certificate | None:
        # Each API server learns of a new caBundle from a watch of its own.
        return self._published if time.monotonic() - self._published_at >= 3 * self._interval_seconds else None

    def _serve(self, bundle: Bundle) -> None:
        try:
            clients = read_authorities(self._client_ca_file) if self._client_ca_file else b""
        except CertificateError as error:
            log.warning("keeping the client authorities read before", error=str(error))
            clients = self._client_authorities
        if bundle.leaf and (bundle.leaf, clients) != (self._bundle.leaf, self._client_authorities):
            try:
                self.context = server_context(bundle.leaf, clients)
            except ssl.SSLError as error:
                raise CertificateError(f"OpenSSL refuses the certificate: {error.reason}") from None
            log.info("serving a certificate", expires=bundle.leaf.expires.isoformat())
        self._bundle, self._client_authorities = bundle, clients

    def _step(self) -> float:
        soon = min(1.0, self._interval_seconds)
        try:
            self.refresh()
        except ConflictError:
            return soon
        except (ApiError, CertificateError) as error:
            log.warning("could not refresh the certificates", error=str(error))
            return self._interval_seconds if self.is_ready else soon
        return self._interval_seconds

    def _leaf_days(self) -> float:
        return _days_until(self._bundle.leaf.expires) if self._bundle.leaf else math.nan

    def _authority_days(self) -> float:
        return max((_days_until(ca.not_valid_after_utc) for ca in self._bundle.trusted), default=math.nan)


def read_authorities(path: Path) -> bytes:
    try:
        return encode_certificates(parse_certificates(path.read_bytes()))
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
    except CertificateError as error:
        raise CertificateError(f"{path}: {error}") from None


def _days_until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)) / timedelta(days=1)
