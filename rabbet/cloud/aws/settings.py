"""Everything about the EC2 provider that can be set."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    """The settings of the EC2 provider."""

    cluster_name: str
    region: str
    kubernetes_version: Callable[[], str]
    """Such as "v1.34.1-eks-2b3c". Called whenever a NodeClass is resolved, so it should answer from memory."""
    cluster_endpoint: str = ""
    cluster_ca_bundle: str = ""
    """PEM, in base64."""
    own_ca_bundle: Callable[[], str] = str
    """Stands in for an empty `cluster_ca_bundle`. Called whenever a NodeClass is resolved."""
    cluster_cidr: str = ""
    """Of Services; only AL2023 needs it. EKS is asked for whichever of these three is needed and empty."""
    cluster_dns: str = ""
    interruption_queue: str = ""
    """A name or a URL."""
    prices_file: str = ""
    vm_memory_overhead_percent: float = 0.075
    """A share from 0 to 1, as in Karpenter."""
    reserved_enis: int = 0
    isolated_vpc: bool = False
    """The Pricing API is never called, nor IAM except for a NodeClass with a role."""
    disable_dry_run: bool = False
    is_read_only: bool = False
    """Nothing is made or cleaned up, and any call that could change something is refused before it is sent."""
    eks_control_plane: bool = False
    """The Kubernetes version is EKS's, and not `kubernetes_version`."""
    enable_zonal_shift: bool = False
    use_open_reservations: bool = False
    """On-demand instances may take up any open capacity reservation of the account that matches them."""

    lookup_interval: timedelta = timedelta(minutes=1)
    """For security groups. Profiles and the cluster are looked up at multiples of it."""
    subnet_interval: timedelta = timedelta(minutes=1)
    image_interval: timedelta = timedelta(minutes=10)
    zonal_shift_interval: timedelta = timedelta(seconds=30)
    offerings_interval: timedelta = timedelta(hours=12)
    prices_interval: timedelta = timedelta(hours=12)
    spot_prices_interval: timedelta = timedelta(hours=1)
    unavailable_offering_ttl: timedelta = timedelta(minutes=3)
    launch_template_ttl: timedelta = timedelta(minutes=10)
    """How long an unused launch template, or instance profile, is kept."""
    observed_size_ttl: timedelta = timedelta(days=60)
    launch_retry_interval: timedelta = timedelta(minutes=1)
    """After a launch was denied or found the NodeClass unusable."""
    profile_propagation_timeout: timedelta = timedelta(minutes=1)
    first_back_off: timedelta = timedelta(seconds=1)
    longest_back_off: timedelta = timedelta(seconds=30)
    queue_wait: timedelta = timedelta(seconds=20)
    connect_timeout: timedelta = timedelta(seconds=5)
    call_timeout: timedelta = timedelta(seconds=60)
    call_attempts: int = 3
    """For every call but CreateFleet, which is sent once."""
