"""What a sandbox runs, and how."""

from typing import Any

import msgspec

from rabbet.sandbox.layout import PROGRAMS


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The options of a sandbox."""

    programs: tuple[str, ...] = PROGRAMS
    replicas: int = 1
    settings: dict[str, str] = {}
    """Environment variables for the programs: `NAME` for all of them, `provisioner.NAME` for one."""

    register_extender: bool = True
    """Without it the scheduler is as on managed EKS. The extender still runs, for its binder."""
    extender_binds: bool = False
    """Gives the scheduler the bind verb and a client certificate that the extender trusts."""

    scheduler: bool = True
    scheduler_config: dict[str, Any] = {}
    """Merged into the KubeSchedulerConfiguration. The key `extender` is merged into Rabbet's entry."""
    controller_manager: bool = True
    real_time: bool = False
    """Rabbet waits as long as it does by default, and the controller manager keeps its stock rate limit."""
    flags: dict[str, list[str]] = {}
    """More arguments, by process name."""

    ec2: bool = True
    kubelets: bool = True
    boot_seconds: float = 3
    prices: str | None = None

    def settings_of(self, program: str) -> dict[str, str]:
        shared = {name: value for name, value in self.settings.items() if "." not in name}
        prefix = f"{program}."
        return shared | {n.removeprefix(prefix): value for n, value in self.settings.items() if n.startswith(prefix)}


BARE = Options(programs=(), scheduler=False, controller_manager=False, ec2=False, kubelets=False)
"""Only etcd and the API server, with the CRDs."""
