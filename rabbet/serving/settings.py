"""The settings of a program that serves HTTPS."""

import ipaddress
import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rabbet.program.settings import Settings, setting

_DNS_NAME = re.compile(r"(\*\.)?([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ServerSettings(Settings):
    """The HTTPS port and the certificate settings."""

    https_port: int = setting(8443, "The port that serves HTTPS.")
    cert_secret: str = setting("", "The Secret, in Rabbet's namespace, that holds the certificates.")
    cert_hosts: tuple[str, ...] = setting((), "DNS names and IP addresses to certify. Empty means the Service's name.")
    cert_dir: Path | None = setting(None, "A folder with tls.crt, tls.key and ca.crt, to use instead of the Secret.")
    cert_lifetime: timedelta = setting(timedelta(days=90), "How long a serving certificate lasts.")
    ca_lifetime: timedelta = setting(timedelta(days=3653), "How long a certificate authority lasts.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not timedelta(seconds=5) <= self.cert_lifetime <= self.ca_lifetime <= timedelta(days=36525):
            raise ValueError("CERT_LIFETIME must be at least 5s, and CA_LIFETIME between that and 100 years")
        for host in self.cert_hosts:
            if not _is_host(host):
                raise ValueError(f"CERT_HOSTS: {host!r} is not a DNS name or an IP address; leave out scheme and port")


def _is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return bool(_DNS_NAME.fullmatch(text))
    return True
