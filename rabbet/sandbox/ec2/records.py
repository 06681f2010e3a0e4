"""What the control API reports. Times are seconds since the epoch, on the simulation's clock."""

import msgspec


class Instance(msgspec.Struct, kw_only=True, rename="camel"):
    """The record of one instance."""

    id: str
    state: str
    instance_type: str
    zone: str
    capacity_type: str
    price_per_hour: float
    image_id: str
    image_name: str
    subnet_id: str
    private_ip: str
    node_name: str
    tags: dict[str, str]
    launched_at: float
    client_token: str = ""
    fleet_id: str = ""
    capacity_reservation_id: str = ""
    """The one that it runs in now. Its `capacity_type` is on-demand all the same."""
    terminated_at: float | None = None
    """When it was told to end, which is a little before its state is `terminated`."""
    terminated_by: str = ""
    """controller, user or ec2."""

    @property
    def provider_id(self) -> str:
        return f"aws:///{self.zone}/{self.id}"

    @property
    def is_alive(self) -> bool:
        return self.state not in ("shutting-down", "terminated")


class Call(msgspec.Struct, kw_only=True, rename="camel"):
    """The record of one AWS call."""

    at: float
    service: str
    action: str
    by_controller: bool
    error: str = ""
    """The code that was raised. Those inside a fleet's answer are in `fleet_errors`."""
    instance_ids: list[str] = []
    """Launched by CreateFleet, or named by any other call."""
    client_token: str = ""
    capacity_type: str = ""
    requested: int = 0
    offerings: list[tuple[str, str]] = []
    """The instance type and zone of each fleet override."""
    fleet_errors: list[str] = []


class Hardware(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    arch: str
    vcpus: int
    memory_mib: int
    eni_pods: int
    addresses_per_eni: int
    instance_store_gb: int
    volume_limit: int
    devices: dict[str, int]


class Machine(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What software on an instance can find out about it. Tags are left out on purpose."""

    id: str
    state: str
    instance_type: str
    zone: str
    private_ip: str
    node_name: str
    launched_at: float
    hardware: Hardware
    image_family: str
    image_variant: str
    kubelet_version: str
    disk_gib: int
    efa_interfaces: int
    role: str
    user_data: str
    never_joins: bool = False
    missing_memory_percent: float | None = None
    boot_delay: float = 0
    device_delay: float = 0
    csi_delay: float = 0
    detach_delay: float = 0
    not_ready: bool = False
    unreachable: bool = False


class Cluster(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    endpoint: str = "https://127.0.0.1:6443"
    ca_pem: str = "-----BEGIN CERTIFICATE-----\nc2FuZGJveA==\n-----END CERTIFICATE-----\n"
    version: str = "1.34"


class MachineChanges(msgspec.Struct, frozen=True, rename="camel"):
    revision: int
    cluster: Cluster
    machines: list[Machine]
