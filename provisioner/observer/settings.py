"""The observer's settings. It takes the provisioner's, since the forecast depends on them."""

from dataclasses import dataclass
from datetime import timedelta

from provisioner.settings import ProvisionerSettings
from rabbet.program.settings import setting


@dataclass(frozen=True, kw_only=True)
class ObserverSettings(ProvisionerSettings):
    """Changes nothing. Beside Karpenter, it keeps the nodes that Rabbet would have had, and both bills."""

    save_interval: timedelta = setting(timedelta(seconds=30), "How often the figures and the nodes are saved.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_interval < timedelta(seconds=1):
            raise ValueError("SAVE_INTERVAL must be at least 1s")
