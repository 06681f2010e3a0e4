"""The webhook's own settings."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rabbet.kube.standby import TAKEOVER_DELAY
from rabbet.program.settings import setting
from rabbet.serving.settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class WebhookSettings(ServerSettings):
    """Reviews every change to a NodePool or an EC2NodeClass, and keeps the audit log."""

    webhook_configuration: str = setting("rabbet", "The MutatingWebhookConfiguration whose caBundle is kept current.")
    audit_log_path: Path | None = setting(None, "A file that gets the audit log too. It always goes to stdout.")
    audit_log_max_megabytes: int = setting(100, "The size at which that file is rotated.")
    audit_log_backups: int = setting(5, "How many rotated files are kept.")
    takeover_delay: timedelta = setting(
        TAKEOVER_DELAY,
        "How long it goes on only warning after Karpenter's Deployment is deleted while it has replicas.",
    )
    client_ca_file: Path | None = setting(
        None, "Authorities of the API server's client certificate. Other callers are then refused."
    )
    client_names: tuple[str, ...] = setting(("kube-apiserver",), "The common names that this certificate may have.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.audit_log_max_megabytes < 1 or not 1 <= self.audit_log_backups <= 1000:
            raise ValueError("AUDIT_LOG_MAX_MEGABYTES must be at least 1, and AUDIT_LOG_BACKUPS from 1 to 1000")
        if self.audit_log_path and self.audit_log_path.is_dir():
            raise ValueError(f"AUDIT_LOG_PATH: {self.audit_log_path} is a folder; name a file in it")
