"""The throw-away keys, certificates, tokens and kubeconfigs of one sandbox."""

import ipaddress
import json
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rabbet.sandbox.layout import HOST, Layout

LIFETIME = timedelta(days=365)
_COMMON_NAMES = {"ca": "rabbet-sandbox", "apiserver": "kube-apiserver", "client": "system:kube-scheduler"}


def write_credentials(layout: Layout) -> None:
    authority = _write_key(layout.pki / "ca.key")
    _write_certificate(layout.ca_file, authority, authority, None)
    for name, usage in (("apiserver", ExtendedKeyUsageOID.SERVER_AUTH), ("client", ExtendedKeyUsageOID.CLIENT_AUTH)):
        _write_certificate(layout.pki / f"{name}.crt", _write_key(layout.pki / f"{name}.key"), authority, usage)
    _write_key(layout.pki / "service-accounts.key")

    users = (
        (layout.kubeconfig, "admin", "system:masters"),
        # One credential for all its controllers saves it seconds of asking for a token for each.
        (layout.kubeconfig_of("kube-controller-manager"), "system:kube-controller-manager", "system:masters"),
        (layout.kubeconfig_of("kube-scheduler"), "system:kube-scheduler", "system:authenticated"),
    )
    lines = []
    for path, user, group in users:
        token = secrets.token_hex(24)
        write_kubeconfig(path, layout, token)
        lines.append(f"{token},{user},{user},{group}\n")
    (layout.pki / "tokens.csv").write_text("".join(lines))


def write_kubeconfig(path: Path, layout: Layout, token: str) -> None:
    name = "rabbet-sandbox"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [
            {"name": name, "cluster": {"server": layout.api_url, "certificate-authority": str(layout.ca_file)}}
        ],
        "users": [{"name": name, "user": {"token": token}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    return key


def _write_certificate(
    path: Path,
    key: ec.EllipticCurvePrivateKey,
    authority: ec.EllipticCurvePrivateKey,
    usage: x509.ObjectIdentifier | None,
) -> None:
    """With no usage, the authority's own certificate."""

    def named(stem: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _COMMON_NAMES[stem])])

    now = datetime.now(UTC)
    is_authority = usage is None
    builder = (
        x509.CertificateBuilder(
            issuer_name=named("ca"),
            subject_name=named(path.stem),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + LIFETIME,
        )
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        # Python 3.13 verifies strictly, and refuses a chain without these three.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False)
        .add_extension(x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False), True)
    )
    if usage:
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False).add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), critical=False
        )
    path.write_bytes(builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
