"""Certificate rotation, as pure functions: no I/O and no clock.

An authority is replaced in three steps, so that no caller ever meets a certificate that it does not trust: the new
one joins the old in `ca.crt`; once callers have had that for a while it signs the next leaf; the old one is dropped
when it expires.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509

from certs.authority import (
    BACKDATING,
    CertificateError,
    Identity,
    encode_certificates,
    is_our_leaf,
    issue_server,
    new_authority,
    parse_certificates,
    parse_key,
)

CA_CERT, CA_KEY, TLS_CERT, TLS_KEY = "ca.crt", "ca.key", "tls.crt", "tls.key"
_RENEW_AFTER = 2 / 3


@dataclass(frozen=True)
class RotationPolicy:
    """The hosts to certify and the lifetimes of the certificates."""

    hosts: tuple[str, ...]
    leaf_lifetime: timedelta = timedelta(days=90)
    authority_lifetime: timedelta = timedelta(days=3653)
    rotates_authority: bool = False
    """True only where we can update the callers' `caBundle`. Otherwise a CA is kept until it expires."""


@dataclass(frozen=True)
class Bundle:
    """One server's certificates: the trusted CAs, the CA that signs, and the serving (leaf) certificate."""

    trusted: tuple[x509.Certificate, ...] = ()
    authority: Identity | None = None
    leaf: Identity | None = None

    @classmethod
    def supplied(cls, files: Mapping[str, bytes]) -> "Bundle":
        """Someone else's certificates. Anything wrong with them is an error, since we cannot fix it."""
        for name in (TLS_CERT, TLS_KEY):
            if not files.get(name):
                raise CertificateError(f"{name} is missing or empty")
        try:
            leaf = Identity.parse(files[TLS_CERT], files[TLS_KEY])
        except CertificateError as error:
            raise CertificateError(f"{TLS_CERT} and {TLS_KEY}: {error}") from None
        try:
            return cls(parse_certificates(files[CA_CERT]) if files.get(CA_CERT) else (), None, leaf)
        except CertificateError as error:
            raise CertificateError(f"{CA_CERT}: {error}") from None

    @classmethod
    def salvaged(cls, files: Mapping[str, bytes]) -> "Bundle":
        """Whatever can be read of our own certificates; `renewed` makes the rest. A CA's key is never thrown away."""
        trusted: tuple[x509.Certificate, ...] = ()
        leaf = None
        with suppress(CertificateError):
            trusted = parse_certificates(files.get(CA_CERT, b""))
        authority = _authority(trusted, files[CA_KEY]) if files.get(CA_KEY) else None
        with suppress(CertificateError):
            leaf = Identity.parse(files.get(TLS_CERT, b""), files.get(TLS_KEY, b""))
        return cls(trusted, authority, leaf)

    def files(self) -> dict[str, bytes]:
        files = {CA_CERT: encode_certificates(self.trusted)}
        if self.authority:
            files[CA_KEY] = self.authority.key_pem()
        if self.leaf:
            files |= {TLS_CERT: self.leaf.chain_pem(), TLS_KEY: self.leaf.key_pem()}
        return files

    def renewed(self, policy: RotationPolicy, now: datetime, settled: x509.Certificate | None = None) -> "Bundle":
        """The next step, or an equal bundle. `settled` is the newest authority that every caller trusts by now."""
        trusted = tuple(ca for ca in self.trusted if now < ca.not_valid_after_utc)
        authority, leaf = self.authority, self.leaf
        if leaf and not (now < leaf.expires and leaf.names_exactly(policy.hosts) and _is_trusted(leaf, trusted)):
            leaf = None
        # One rotation at a time: the leaf must first have moved to the present authority.
        may_rotate = policy.rotates_authority and authority and leaf and leaf.is_signed_by(authority.certificate)
        if authority is None or now >= authority.expires or (may_rotate and _is_due(authority, now)):
            authority = new_authority("rabbet-ca", now, policy.authority_lifetime)
            trusted = (authority.certificate, *trusted)
        if leaf is None or _is_outdated(leaf, authority, now, authority.certificate == settled):
            leaf = issue_server(authority, policy.hosts, now, policy.leaf_lifetime)
        return Bundle(trusted, authority, leaf)


def is_supplied(files: Mapping[str, bytes]) -> bool:
    """Whether someone else must renew the certificate: we did not issue it, or have no CA key to issue it again."""
    with suppress(CertificateError):
        if not is_our_leaf(parse_certificates(files.get(TLS_CERT, b""))[0]):
            return True
    return bool(files.get(TLS_CERT)) and not files.get(CA_KEY)


def _authority(trusted: tuple[x509.Certificate, ...], key_pem: bytes) -> Identity:
    fix = "fix it, or empty the Secret to get a new CA"
    try:
        key = parse_key(key_pem)
    except CertificateError as error:
        raise CertificateError(f"{CA_KEY}: {error}; {fix}") from None
    for certificate in trusted:
        if certificate.public_key() == key.public_key():
            return Identity((certificate,), key)
    raise CertificateError(f"{CA_CERT} has no certificate for {CA_KEY}; {fix}")


def _is_trusted(leaf: Identity, trusted: tuple[x509.Certificate, ...]) -> bool:
    return any(map(leaf.is_signed_by, trusted))


def _is_outdated(leaf: Identity, authority: Identity, now: datetime, is_settled: bool) -> bool:
    if not leaf.is_signed_by(authority.certificate):
        return is_settled
    return _is_due(leaf, now) and leaf.expires < authority.expires


def _is_due(identity: Identity, now: datetime) -> bool:
    made = identity.certificate.not_valid_before_utc + BACKDATING
    return now >= made + (identity.expires - made) * _RENEW_AFTER
