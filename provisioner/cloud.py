"""Creates the cloud provider from the provisioner's settings and from the cluster."""

import base64
import contextlib
import itertools
import os
import time
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct, field

from provisioner.settings import ProvisionerSettings
from rabbet.api.meta import Meta
from rabbet.cloud.aws.pricing.price_file import PriceFileError
from rabbet.cloud.aws.provider import AwsProvider, AwsSettings
from rabbet.cloud.provider import Provider
from rabbet.kube.client import ApiError, Client
from rabbet.kube.kinds import SERVICE
from rabbet.kube.rate_limit import back_off
from rabbet.program.feature_gates import RESERVED_CAPACITY

log = structlog.get_logger()

_VERSION_SECONDS = 300


class _Version(Struct, rename="camel"):
    git_version: str


class _ServiceSpec(Struct):
    cluster_ip: str = field(default="", name="clusterIP")


class _Service(Struct):
    meta: Meta = field(name="metadata")
    spec: _ServiceSpec


class _KubernetesVersion:
    """The cluster's version, re-read now and then, since an upgrade of the control plane changes which images are
    right.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._read_at = time.monotonic()
        self._version = self._read()

    def __call__(self) -> str:
        if time.monotonic() - self._read_at > _VERSION_SECONDS:
            self._read_at = time.monotonic()
            with contextlib.suppress(ApiError):
                self._version = self._read()
        return self._version

    def _read(self) -> str:
        return msgspec.json.decode(self._client.request("GET", "/version", timeout=5), type=_Version).git_version


class _OwnCaBundle:
    """The CA of our own connection, in base64. The kubelet rewrites its file when the CA is rotated."""

    def __init__(self, path: str | None) -> None:
        self._path, self._bundle = path, ""

    def __call__(self) -> str:
        if self._path:
            with contextlib.suppress(OSError):
                self._bundle = base64.b64encode(Path(self._path).read_bytes()).decode() or self._bundle
        return self._bundle


def connect_cloud(settings: ProvisionerSettings, client: Client, *, is_read_only: bool = False) -> Provider:
    """The cloud provider. Waits for the API server, and exits with status 2 when a setting is unusable."""
    region = settings.aws_region or os.environ.get("AWS_DEFAULT_REGION", "")
    if not region:
        log.error("set AWS_REGION, or --aws-region, to the cluster's region")
        raise SystemExit(2)
    for failures in itertools.count(1):
        try:
            version = _KubernetesVersion(client)
            dns = settings.cluster_dns or ("" if is_read_only else _cluster_dns(client))
            break
        except ApiError as error:
            log.warning("waiting for the API server", error=str(error))
            time.sleep(back_off(failures, 0.2, 5))
    aws = AwsSettings(
        cluster_name=settings.cluster_name,
        region=region,
        kubernetes_version=version,
        cluster_endpoint=settings.cluster_endpoint,
        cluster_ca_bundle=settings.cluster_ca_bundle,
        # A cluster that is given its endpoint may not be EKS at all.
        own_ca_bundle=_OwnCaBundle(client.credentials.ca_file if settings.cluster_endpoint else None),
        cluster_cidr=settings.cluster_cidr,
        cluster_dns=dns,
        interruption_queue=settings.interruption_queue,
        prices_file=str(settings.prices_file or ""),
        vm_memory_overhead_percent=settings.vm_memory_overhead_percent,
        reserved_enis=settings.reserved_enis,
        isolated_vpc=settings.isolated_vpc,
        disable_dry_run=settings.disable_dry_run or is_read_only,
        is_read_only=is_read_only,
        use_open_reservations=not settings.is_enabled(RESERVED_CAPACITY),
        eks_control_plane=settings.eks_control_plane,
        enable_zonal_shift=settings.enable_zonal_shift,
        zonal_shift_interval=settings.zonal_shift_interval,
        subnet_interval=settings.subnet_refresh_interval,
        image_interval=settings.ami_refresh_interval,
        unavailable_offering_ttl=settings.unavailable_offering_ttl,
        launch_template_ttl=settings.launch_template_ttl,
        launch_retry_interval=settings.launch_retry_interval,
        call_timeout=settings.aws_call_timeout,
    )
    try:
        return AwsProvider(aws)
    except PriceFileError as error:
        log.error(f"PRICES_FILE: {error}")
        raise SystemExit(2) from error


def _cluster_dns(client: Client) -> str:
    """The kube-dns address. Empty when there is no such Service; a node then works it out from the Service range."""
    try:
        service = client.get(SERVICE.read_as(_Service), "kube-system/kube-dns")
    except ApiError as error:
        if error.status != 403:
            raise
        log.warning("may not read the kube-dns Service; set CLUSTER_DNS if nodes need to be told its address")
        return ""
    return service.spec.cluster_ip if service and service.spec.cluster_ip != "None" else ""
