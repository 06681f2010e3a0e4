"""Client certificates, which only tests need."""

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from certs.authority import issue


def issue_client(authority, name, now, lifetime):
    return issue(authority, name, now, lifetime, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))
