"""TLS contexts, built from certificates held in memory."""

import os
import secrets
import ssl
import tempfile
from pathlib import Path

from certs.authority import Identity

# How long a caller may stall in a handshake or a request. gunicorn would let it keep a thread for ever.
STALL_SECONDS = 10.0


class _TimeoutSocket(ssl.SSLSocket):
    """A TLS socket with a timeout on the handshake and on blocking calls."""

    def setblocking(self, flag: bool) -> None:
        self.settimeout(STALL_SECONDS if flag else 0.0)

    def do_handshake(self, block: bool = False) -> None:
        self.settimeout(STALL_SECONDS)
        super().do_handshake(block)


def scratch_directory() -> str:
    """A directory for temporary files. Shared memory is preferred: it is writable on a read-only root file system."""
    return "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()


def server_context(leaf: Identity | None, client_authorities: bytes = b"") -> ssl.SSLContext:
    """A server's TLS context.

    With no leaf, every handshake fails. With authorities, a caller may show a certificate that they signed.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.sslsocket_class = _TimeoutSocket
    if leaf:
        load_identity(context, leaf)
    if client_authorities:
        context.load_verify_locations(cadata=client_authorities.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
    return context


def load_identity(context: ssl.SSLContext, identity: Identity) -> None:
    # The ssl module reads keys only from files. Were we killed here, the file would be useless without the password.
    password = secrets.token_hex(32).encode()
    with tempfile.TemporaryDirectory(dir=scratch_directory()) as directory:
        path = Path(directory, "identity.pem")
        path.write_bytes(identity.chain_pem() + identity.key_pem(password))
        context.load_cert_chain(path, password=password)
