"""Creates a certificate authority (CA) and signs certificates with it."""

import ipaddress
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey

# A certificate starts this long before it is made, because the peer's clock may be behind ours.
BACKDATING = timedelta(hours=1)
_SERVER_NAME = "rabbet"


class CertificateError(Exception):
    """A certificate or key is unusable. The message never holds key material."""


@dataclass(frozen=True)
class Identity:
    """A certificate, followed by any intermediates, and its private key."""

    chain: tuple[x509.Certificate, ...]
    key: Key = field(repr=False, compare=False)

    @classmethod
    def parse(cls, chain_pem: bytes, key_pem: bytes) -> "Identity":
        chain, key = parse_certificates(chain_pem), parse_key(key_pem)
        if chain[0].public_key() != key.public_key():
            raise CertificateError("the key does not belong to the first certificate")
        return cls(chain, key)

    @property
    def certificate(self) -> x509.Certificate:
        return self.chain[0]

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def chain_pem(self) -> bytes:
        return encode_certificates(self.chain)

    def key_pem(self, password: bytes | None = None) -> bytes:
        encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        return self.key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)

    def names_exactly(self, hosts: Iterable[str]) -> bool:
        try:
            names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return False
        return set(names) == set(map(host_name, hosts))

    def is_signed_by(self, authority: x509.Certificate) -> bool:
        try:
            self.certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True


def parse_certificates(pem: bytes) -> tuple[x509.Certificate, ...]:
    try:
        return tuple(x509.load_pem_x509_certificates(pem))
    except (ValueError, x509.InvalidVersion):
        raise CertificateError("expected one or more PEM certificates") from None


def encode_certificates(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def parse_key(pem: bytes) -> Key:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise CertificateError("expected a PEM private key with no password") from None
    if not isinstance(key, Key):
        raise CertificateError("expected an ECDSA, RSA or Ed25519 key")
    return key


def is_our_leaf(certificate: x509.Certificate) -> bool:
    return certificate.subject == _subject(_SERVER_NAME)


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def new_authority(name: str, now: datetime, lifetime: timedelta) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    # Two authorities are trusted together during a rotation, and some verifiers tell them apart by name alone.
    subject = _subject(f"{name[:40]} {x509.random_serial_number() % 16**8:08x}")
    builder = (
        _builder(subject, key, now, now + lifetime)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
    )
    return Identity((_sign(builder, key),), key)


def issue_server(authority: Identity, hosts: Sequence[str], now: datetime, lifetime: timedelta) -> Identity:
    names = x509.SubjectAlternativeName(map(host_name, dict.fromkeys(hosts)))
    return issue(
        authority, _SERVER_NAME, now, lifetime, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), names
    )


def issue(
    authority: Identity, name: str, now: datetime, lifetime: timedelta, *extensions: x509.ExtensionType
) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(_subject(name), key, now, min(now + lifetime, authority.expires))
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
    )
    for extension in (*extensions, _key_identifier(authority)):
        builder = builder.add_extension(extension, critical=False)
    return Identity((_sign(builder, authority.key),), key)


def _key_identifier(authority: Identity) -> x509.AuthorityKeyIdentifier:
    """The authority key identifier. A supplied CA may have computed its own by another method than ours."""
    try:
        own = authority.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(subject: x509.Name, key: Key, now: datetime, expires: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(expires)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


def _sign(builder: x509.CertificateBuilder, key: Key) -> x509.Certificate:
    return builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
