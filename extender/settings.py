"""The extender's settings."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rabbet.program.settings import LeaderSettings, setting
from rabbet.serving.settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class ExtenderSettings(ServerSettings, LeaderSettings):
    """Binds planned pods to their new nodes, and keeps kube-scheduler to the plan."""

    leader_election_name: str = setting("rabbet-binder", "The name of the Lease.")
    steering_window: timedelta = setting(
        timedelta(seconds=60), "How long a pod waits for its planned node though it fits another. 0s stops steering."
    )
    node_wait: timedelta = setting(
        timedelta(seconds=60), "How long a started node stays held for its DaemonSet pods and its own planned pods."
    )
    plan_wait: timedelta = setting(
        timedelta(seconds=30), "How long a started node stays held for the other nodes of its plan."
    )
    bind_qps: float = setting(1000.0, "Bindings a second. They do not count against KUBE_CLIENT_QPS.")
    client_ca_file: Path | None = setting(
        None, "Authorities of the scheduler's client certificate. Other callers are then refused. /bind needs it."
    )
    client_names: tuple[str, ...] = setting(
        ("system:kube-scheduler",), "The common names that this certificate may have."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bind_qps < 1:
            raise ValueError("BIND_QPS must be at least 1")
