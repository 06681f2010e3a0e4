"""The provider for EC2: puts the parts together behind the Provider Protocol."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime

import msgspec
import structlog

from rabbet.api.karpenter.drift import Drift
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition
from rabbet.api.resources import CPU, MEMORY, MIB, Resources
from rabbet.cloud.aws import metrics, tags
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.api.hardware import hardware_labels
from rabbet.cloud.aws.api.traits import (
    AWS_TRAITS,
    CAPACITY_RESERVATION_DRIFT,
    IMAGE_DRIFT,
    PLACEMENT_GROUP_DRIFT,
    SECURITY_GROUP_DRIFT,
    SUBNET_DRIFT,
)
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.clients.sqs import Queue
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.health.status_checks import failed_checks
from rabbet.cloud.aws.health.zonal_shift import ZonalShifts
from rabbet.cloud.aws.instance_details import details_of
from rabbet.cloud.aws.instance_types.cache import InstanceTypeCache
from rabbet.cloud.aws.instance_types.observed import Observations, observation_key, setup_key
from rabbet.cloud.aws.instance_types.refresh import Refresher
from rabbet.cloud.aws.instance_types.saved_state import VERSION, SavedCloudState, read_cloud_state
from rabbet.cloud.aws.instance_types.unavailable import OfferingScope, Unavailable, UnavailableOfferings
from rabbet.cloud.aws.instances import Instances, zone_of
from rabbet.cloud.aws.interruptions import read_interruption
from rabbet.cloud.aws.launch.failed_nodes import FailedNodes
from rabbet.cloud.aws.launch.fleet import FleetLauncher
from rabbet.cloud.aws.launch.launch_templates import LaunchTemplates
from rabbet.cloud.aws.nodeclass.images import IMAGES_INCOMPLETE
from rabbet.cloud.aws.nodeclass.resolver import Resolver
from rabbet.cloud.aws.nodeclass.selectors import image_for
from rabbet.cloud.aws.placement.offerings import needs_dedicated
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.spot_requests import poll_interruptions
from rabbet.cloud.provider import (
    ClassContext,
    ClassStatus,
    CloudError,
    FailedCheck,
    FailedNode,
    Instance,
    Interruption,
    InterruptionKind,
    LaunchRequest,
    LaunchResult,
)
from rabbet.kube.rate_limit import Clock, Pace
from rabbet.schema.aws_labels import PARTITION, PLACEMENT_GROUP

__all__ = ["AwsProvider", "AwsSettings"]

log = structlog.get_logger()
_PROFILE_ANNOTATION = "karpenter.k8s.aws/instance-profile-name"
_CLEANUPS_PER_TTL = 20


class AwsProvider:
    """The EC2 implementation of `Provider`."""

    traits = AWS_TRAITS

    def __init__(self, settings: AwsSettings, clock: Clock = time.time) -> None:
        """Makes no call. Raises PriceFileError."""
        self._session = session = Session(settings, clock)
        self._ec2 = ec2 = Ec2(session)
        self._settings, self._clock = settings, clock
        self._refresher = Refresher(session, settings, clock)
        self._unavailable = UnavailableOfferings(clock)
        self._observations = Observations(settings.observed_size_ttl.total_seconds(), clock)
        ttl = settings.launch_template_ttl.total_seconds()
        self._cleanup_rate = Pace(_CLEANUPS_PER_TTL, ttl, clock)
        self._templates = LaunchTemplates(ec2, settings.cluster_name, ttl, self._cleanup_rate, clock)
        self._classes = Resolver(session, settings, self._refresher, self._templates, clock)
        self._inventory = self._classes.inventory
        self._type_cache = InstanceTypeCache(self._refresher, self._unavailable, self._observations, self._inventory)
        self._launcher = FleetLauncher(
            ec2, settings, self._classes, self._type_cache, self._unavailable, self._templates, clock
        )
        self._failed_nodes = FailedNodes(self._type_cache, self._unavailable, settings.unavailable_offering_ttl, clock)
        self._zonal_shifts = ZonalShifts(session, self._unavailable, clock)
        self._instances = Instances(ec2, settings.cluster_name, self._zonal_shifts.zones)
        self._queue = Queue(session, settings.interruption_queue) if settings.interruption_queue else None
        self._maintaining = threading.Lock()
        self._encoded: tuple[SavedCloudState, bytes] | None = None

    def resolve(self, node_class: NodeClass, context: ClassContext | None = None) -> ClassStatus:
        self._refresher.wants_dedicated |= any(map(needs_dedicated, context.pools if context else ()))
        return self._classes.resolve(as_ec2(node_class), context).status()

    def release(self, stored: Stored[NodeClass]) -> None:
        self._classes.release(stored)
        self._type_cache.forget(stored.meta.name)
        metrics.USER_DATA_BYTES.remove(stored.meta.name)

    def instance_types(self, node_class: NodeClass, kubelet: Kubelet) -> tuple[InstanceType, ...]:
        resolution = self._classes.last(node_class.name)
        return self._type_cache.cache_entry(resolution, as_ec2(node_class).spec, kubelet).types if resolution else ()

    def offer_unpriced(self, type_names: frozenset[str]) -> None:
        self._type_cache.unpriced = type_names

    def lists_every_type(self, class_conditions: Sequence[Condition]) -> bool:
        # A price file hides the types that it leaves out, and so does an image that could not be looked up.
        return self.price_source() != "file" and all(each.reason != IMAGES_INCOMPLETE for each in class_conditions)

    def image_for(self, node_class: NodeClass, instance_type: InstanceType) -> str:
        found = self._classes.last(node_class.name)
        image = image_for(found.images, instance_type.labels) if found else None
        return image.id if image else ""

    def advertised_sizes(self) -> Mapping[str, Resources]:
        hardware = self._refresher.region_data.region_catalog().hardware.values()
        return {each.name: Resources({CPU: each.vcpus * 1000, MEMORY: each.memory_mib * MIB}) for each in hardware}

    def price_source(self) -> str:
        return self._refresher.region_data.prices.source

    def launch(self, request: LaunchRequest) -> LaunchResult:
        self._refresher.wants_dedicated |= needs_dedicated(request.requirements)
        result = self._launcher.launch(request)
        self._instances.note_launched(result.instances)
        self._session.denials.note_launch(result)
        return result

    def find(self, token: str) -> Sequence[Instance]:
        return self._instances.find(token)

    def instances(self) -> Sequence[Instance]:
        return self._instances.running()

    def describe(self, provider_ids: Sequence[str]) -> Mapping[str, Instance]:
        shown = self._instances.describe(provider_ids)
        self._inventory.note_described(provider_ids, shown)
        return shown

    def terminate(self, provider_ids: Sequence[str]) -> Mapping[str, CloudError | None]:
        errors = self._instances.terminate(provider_ids)
        for provider_id, error in errors.items():
            if isinstance(error, AwsError):
                metrics.count_termination_failure(zone_of(provider_id), self._classes.zones_by_id())
        return errors

    def tag(self, provider_id: str, node_class: NodeClass | None, claim_name: str, node_name: str) -> None:
        more = {tags.CLAIM: claim_name, tags.CLUSTER_NAME: self._settings.cluster_name}
        has_own_name = node_class is not None and "Name" in dict(as_ec2(node_class).spec.tags)
        self._instances.tag(provider_id, more if has_own_name else {**more, "Name": node_name})

    def annotations(self, instance: Instance, class_status: Mapping[str, object]) -> Mapping[str, str | None]:
        # After a switch back, Karpenter keeps a NodeClass's earlier profile only while a NodeClaim names it.
        profile = details_of(instance).profile or class_status.get("instanceProfile")
        return {_PROFILE_ANNOTATION: profile if isinstance(profile, str) else None}

    def late_labels(self, provider_id: str, labels: Mapping[str, str]) -> Mapping[str, str]:
        others = {group.id for group in self._classes.placement_groups() if not group.partitions}
        if PARTITION in labels or labels.get(PLACEMENT_GROUP) in (None, *others):
            return {}
        found = self._instances.describe([provider_id]).get(provider_id)
        if found is None or found.details is None:
            raise CloudError("NotFound", "EC2 does not show yet which partition the instance is in")
        return found.placement

    def drift(self, instance: Instance, node_class: NodeClass, previous: Drift | None = None) -> Drift | None:
        if reservation := instance.capacity_reservation:
            is_deselected = self._inventory.is_deselected(node_class.name, reservation.id)
            had_drifted = previous is not None and previous.reason == CAPACITY_RESERVATION_DRIFT
            if had_drifted if is_deselected is None else is_deselected:
                return Drift(
                    CAPACITY_RESERVATION_DRIFT,
                    f"NodeClass {node_class.name} no longer selects its capacity reservation",
                )
        if instance.details is None and previous and previous.reason in (SUBNET_DRIFT, SECURITY_GROUP_DRIFT):
            return previous
        found = self._classes.last(node_class.name)
        if found is None or found.node_class.spec != node_class.spec:
            return None
        if found.has_left_group(instance.placement):
            return Drift(PLACEMENT_GROUP_DRIFT, f"its placement group is not that of NodeClass {node_class.name}")
        by_name = {hardware.name: hardware for hardware in self._refresher.region_data.new_hardware}
        hardware = bundled_hardware().get(instance.instance_type) or by_name.get(instance.instance_type)
        details, no_longer = details_of(instance), f"NodeClass {node_class.name} no longer selects its"
        if instance.image_id and found.has_replaced(instance.image_id, hardware_labels(hardware) if hardware else None):
            return Drift(IMAGE_DRIFT, f"{no_longer} image")
        if found.subnets and details.subnet_id and all(subnet.id != details.subnet_id for subnet in found.subnets):
            return Drift(SUBNET_DRIFT, f"{no_longer} subnet")
        if found.groups and details.security_groups and details.security_groups != {g.id for g in found.groups}:
            return Drift(SECURITY_GROUP_DRIFT, f"{no_longer} security groups")
        return None

    def observe(
        self, node_class: NodeClass, kubelet: Kubelet, instance_type: str, capacity: Resources, allocatable: Resources
    ) -> None:
        key = observation_key(setup_key(as_ec2(node_class).spec, kubelet), instance_type)
        self._observations.observe(key, capacity, allocatable)

    def avoid(self, instance_type: str, zone: str, capacity_type: str, reason: str) -> None:
        # An empty type or zone would read as every one.
        if instance_type and zone:
            until = self._clock() + self._settings.unavailable_offering_ttl.total_seconds()
            self._unavailable.add(
                [Unavailable(OfferingScope(instance_type, zone, capacity_type), reason or "avoided", until)]
            )

    def avoid_cause_of(self, failed: FailedNode) -> bool:
        found = self._classes.last(failed.node_class.name)
        return bool(found and self._failed_nodes.report(failed, found))

    def check_capacity_reservations(self, ids: Sequence[str]) -> Mapping[str, datetime]:
        return self._inventory.drain_times(ids)

    def instance_id(self, provider_id: str) -> str:
        return provider_id.rpartition("/")[2]

    def interruptions(self) -> Sequence[Interruption] | None:
        if self._queue is None:
            return None
        received = self._queue.receive(self._settings.queue_wait)
        found = [
            msgspec.structs.replace(read_interruption(each.body, each.receipt_handle), sent_at=each.sent_at)
            for each in received
        ]
        for each in found:
            if each.kind is InterruptionKind.RESERVATION_INTERRUPTED:
                self._inventory.note_reclaimed(each.instance_ids)
        return found

    def acknowledge(self, interruptions: Sequence[Interruption]) -> None:
        if self._queue:
            self._queue.delete([interruption.receipt for interruption in interruptions])

    def poll_interruptions(self) -> Sequence[Interruption]:
        return poll_interruptions(self._ec2, self._settings.cluster_name)

    def failed_checks(self) -> Sequence[FailedCheck]:
        return failed_checks(self._ec2)

    def shifted_zones(self) -> frozenset[str]:
        return self._zonal_shifts.zones()

    def cluster_ca_hash(self, node_class: NodeClass, recorded: Collection[str] = ()) -> str:
        found = self._classes.last(node_class.name)
        return self._classes.cluster.ca_hash(found.cluster, recorded) if found else ""

    def maintain(self) -> None:
        chores: tuple[Callable[[], object], ...] = (
            lambda: self._zonal_shifts.refresh(self._classes.zones_by_id()),
            self._refresher.refresh,
            self._classes.refresh,
            self._observations.expire,
        )
        if not self._settings.is_read_only:
            chores += (self._templates.delete_unused, lambda: self._classes.collect_profiles(self._cleanup_rate))
        with self._maintaining:
            for chore in chores:
                try:
                    chore()
                except AwsError as error:
                    log.warning("could not clean up in AWS; it will be tried again", error=str(error))

    def dump_state(self) -> bytes:
        blocks, kept = self._unavailable.now().blocks, dict(self._classes.images.kept_until)
        denied = self._session.denials.actions()
        sizes, public = self._observations.sizes, self._classes.public_subnets()
        saved = SavedCloudState(
            VERSION,
            self._refresher.region_data,
            blocks,
            sizes,
            kept,
            denied,
            public,
            self._inventory.counts(),
            self._classes.placement_groups(),
            self._inventory.dedicated,
        )
        encoded = self._encoded
        if encoded is None or encoded[0] != saved:
            encoded = self._encoded = (saved, msgspec.json.encode(saved, order="deterministic"))
        return encoded[1]

    def restore(self, saved: bytes) -> None:
        stored = read_cloud_state(saved)
        if stored and stored.region_data.region == self._settings.region:
            self._refresher.restore(stored.region_data)
            self._unavailable.add(stored.blocks)
            self._observations.merge(stored.sizes)
            self._classes.images.kept_until |= stored.images_kept_until
        elif saved:
            log.warning("the stored state of the cloud is of another version or region, and is not used")
