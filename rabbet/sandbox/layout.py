"""Where one sandbox keeps its files, and which ports it listens on."""

import random
import socket
from dataclasses import dataclass
from pathlib import Path

from rabbet.sandbox.ec2 import account
from rabbet.sandbox.errors import SandboxError

HOST = "127.0.0.1"

PROGRAMS = ("webhook", "extender", "provisioner")
MAX_REPLICAS = 5

_FIXED_PORTS = ("etcd", "etcd-peer", "kube-apiserver", "ec2", "webhook", "extender", "kube-scheduler")
_PROGRAM_PORTS = ("https", "metrics", "health")
_BLOCK_SIZE = 64
# Below the range that the kernel hands to outgoing connections, so a killed program's port is still free later.
_BLOCKS = range(16384, 32768, _BLOCK_SIZE)


@dataclass(frozen=True)
class Layout:
    """The paths and ports of one sandbox."""

    root: Path
    bin_dir: Path
    first_port: int

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def audit_log(self) -> Path:
        return self.root / "audit.jsonl"

    @property
    def pki(self) -> Path:
        return self.root / "pki"

    @property
    def ca_file(self) -> Path:
        return self.pki / "ca.crt"

    @property
    def api_url(self) -> str:
        return f"https://{HOST}:{self.port('kube-apiserver')}"

    @property
    def ec2_url(self) -> str:
        return f"http://{HOST}:{self.port('ec2')}"

    def kubeconfig_of(self, user: str) -> Path:
        return self.pki / f"{user}.kubeconfig"

    def port(self, name: str) -> int:
        """For the webhook and the extender, the port that stands for their Service."""
        return self.first_port + _FIXED_PORTS.index(name)

    def replica_port(self, program: str, replica: int, purpose: str) -> int:
        slot = PROGRAMS.index(program) * MAX_REPLICAS + replica - 1
        return self.first_port + len(_FIXED_PORTS) + slot * len(_PROGRAM_PORTS) + _PROGRAM_PORTS.index(purpose)

    def aws_env(self, key_id: str = account.ADMIN_KEY_ID) -> dict[str, str]:
        """Sends every AWS client to the simulation, and keeps real credentials out of it."""
        return account.environment(self.ec2_url, key_id) | {
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        }


def replica_name(program: str, replica: int) -> str:
    return program if replica == 1 else f"{program}-{replica}"


def free_port_block() -> int:
    """The first of a run of free ports. A running sandbox's etcd keeps others out of its whole run."""
    for first in random.SystemRandom().sample(_BLOCKS, len(_BLOCKS)):
        if all(_is_free(port) for port in range(first, first + _BLOCK_SIZE)):
            return first
    raise SandboxError(f"found no {_BLOCK_SIZE} free ports in a row on {HOST}; take another sandbox down")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True
