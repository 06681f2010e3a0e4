"""Certificate stores: a Secret that the replicas share, or a folder that someone else fills."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Protocol

import structlog
from cryptography import x509
from msgspec import Struct, field

from certs.authority import CertificateError
from certs.rotation import CA_CERT, TLS_CERT, TLS_KEY, Bundle, RotationPolicy, is_supplied
from rabbet.api.meta import Meta
from rabbet.kube import kinds
from rabbet.kube.client import Client, ConflictError, with_resource_version

log = structlog.get_logger()


class Store(Protocol):
    """A source of certificates."""

    def load(self, now: datetime, settled: x509.Certificate | None) -> Bundle:
        """The certificates to serve now. Raises CertificateError or ApiError."""


class Secret(Struct, frozen=True):
    meta: Meta = field(name="metadata")
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.meta.key})"


SECRET = kinds.SECRET.read_as(Secret)


class SecretStore:
    """Certificates in a Secret.

    Any replica may renew them: writes carry the resourceVersion, so one wins and the others serve its result.
    """

    def __init__(self, client: Client, namespace: str, name: str, policy: RotationPolicy) -> None:
        self._client = client
        self._namespace, self._name = namespace, name
        self._policy = policy

    def load(self, now: datetime, settled: x509.Certificate | None) -> Bundle:
        try:
            return self._renew(now, settled)
        except ConflictError:
            return self._renew(now, settled)

    def _renew(self, now: datetime, settled: x509.Certificate | None) -> Bundle:
        key = f"{self._namespace}/{self._name}"
        secret = self._client.get(SECRET, key)
        files = secret.data if secret else {}
        with _prefix_errors(f"Secret {key}"):
            if is_supplied(files):
                return Bundle.supplied(files)
            stored = Bundle.salvaged(files)
        bundle = stored.renewed(self._policy, now, settled)
        if bundle == stored:
            return stored
        if secret:
            self._client.patch(SECRET, key, {"metadata": with_resource_version(secret.meta), "data": bundle.files()})
        else:
            self._client.create(SECRET, {"metadata": {"name": self._name}, "data": bundle.files()}, self._namespace)
        log.info("certificates renewed", secret=key, new_authority=bundle.authority != stored.authority)
        return bundle


class FolderStore:
    """Certificates that are supplied as files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, now: datetime, settled: x509.Certificate | None) -> Bundle:
        paths = [self._folder / name for name in (CA_CERT, TLS_CERT, TLS_KEY)]
        try:
            files = {path.name: path.read_bytes() for path in paths if path.exists()}
        except OSError as error:
            raise CertificateError(f"cannot read {error.filename}: {error.strerror}") from None
        with _prefix_errors(str(self._folder)):
            return Bundle.supplied(files)


@contextmanager
def _prefix_errors(place: str) -> Iterator[None]:
    try:
        yield
    except CertificateError as error:
        raise CertificateError(f"{place}: {error}") from None
