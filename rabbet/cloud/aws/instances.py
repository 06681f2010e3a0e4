"""Lists, tags and terminates instances."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from rabbet.api import names
from rabbet.api.karpenter.instance_type import ZONAL_SHIFT
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.capacity_reservations.fleet import reservation_of
from rabbet.cloud.aws.clients.ec2 import Ec2, Filters, chunks
from rabbet.cloud.aws.clients.ec2_answers import DescribedInstance
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instance_details import InstanceDetails
from rabbet.cloud.aws.placement.labels import placement_labels
from rabbet.cloud.provider import CloudError, Instance

NOT_ENDED = {"instance-state-name": ["pending", "running", "stopping", "stopped"]}
# Strict, because a filter would read `*` as "every instance".
_PROVIDER_ID = re.compile(r"aws://.*/(i-[0-9a-z]+)")
_MOST_FILTER_VALUES = 200
_MOST_TERMINATIONS = 500
_MOST_RETRIES = 40


def provider_id_of(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance_ids(provider_ids: Iterable[str]) -> dict[str, str]:
    return {each: match[1] for each in provider_ids if (match := _PROVIDER_ID.fullmatch(each))}


def zone_of(provider_id: str) -> str:
    return provider_id.rpartition("/")[0].rpartition("/")[2]


def _shifted(provider_id: str) -> CloudError:
    return CloudError(ZONAL_SHIFT, f"it is left alone until the zonal shift away from {zone_of(provider_id)} ends")


def _not_found(name: str) -> CloudError:
    return CloudError("NotFound", f"EC2 shows no instance {name}")


def _instance(described: DescribedInstance) -> Instance:
    zone, found = described.placement.availability_zone, described.tags
    reservation = reservation_of(described)
    market = names.SPOT if described.instance_lifecycle == "spot" else names.ON_DEMAND
    return Instance(
        provider_id=provider_id_of(zone, described.instance_id),
        instance_type=described.instance_type,
        zone=zone,
        capacity_type=names.RESERVED if reservation else market,
        launched_at=described.launch_time,
        image_id=described.image_id,
        token=found.get(tags.TOKEN, ""),
        pool_name=found.get(names.NODE_POOL, ""),
        details=InstanceDetails(described.subnet_id, frozenset(group.id for group in described.security_groups)),
        is_ending=described.state.name in ("shutting-down", "terminated"),
        has_ended=described.state.name == "terminated",
        state_reason=described.state_reason.message,
        placement=placement_labels(described.placement),
        capacity_reservation=reservation,
    )


class Instances:
    """The cluster's EC2 instances."""

    def __init__(self, ec2: Ec2, cluster_name: str, shifted_zones: Callable[[], frozenset[str]]) -> None:
        self._shifted_zones = shifted_zones
        self._listed: dict[str, Instance] = {}
        self._ec2, self._cluster_name = ec2, cluster_name
        # Ids known to be ours, which can be terminated without asking first, even while listing is down.
        self._owned: set[str] = set()

    def note_launched(self, instances: Iterable[Instance]) -> None:
        self._owned.update(_instance_ids(instance.provider_id for instance in instances).values())

    def running(self) -> list[Instance]:
        found = self._list_owned(NOT_ENDED)
        self._owned = {each.instance_id for each in found}
        unlisted = {each: self._listed[each] for each in self._in_shifted_zones(self._listed)}
        self._listed = unlisted | {each.provider_id: each for each in map(_instance, found)}
        return list(self._listed.values())

    def find(self, token: str) -> list[Instance]:
        found = self._list_owned({f"tag:{tags.TOKEN}": [token]})
        return [_instance(each) for each in found if each.tags.get(tags.TOKEN) == token]

    def describe(self, provider_ids: Sequence[str]) -> dict[str, Instance]:
        # Calls about an impaired zone can fail or leave instances out, and one that is left out would pass for ended.
        assumed = {
            each: self._listed.get(each) or Instance(each, "", zone_of(each), "", datetime.now(UTC))
            for each in self._in_shifted_zones(provider_ids)
        }
        wanted = _instance_ids(each for each in provider_ids if each not in assumed)
        shown = self._by_id(wanted.values())
        return assumed | {provider_id: _instance(shown[each]) for provider_id, each in wanted.items() if each in shown}

    def tag(self, provider_id: str, more: Mapping[str, str]) -> None:
        instance_id = _instance_ids([provider_id]).get(provider_id)
        if instance_id is None:
            raise _not_found(provider_id)
        if self._in_shifted_zones([provider_id]):
            raise _shifted(provider_id)
        if refusal := self._refusals({instance_id}).get(instance_id):
            raise refusal
        try:
            self._ec2.tag(instance_id, more)
        except AwsError as error:
            raise _not_found(instance_id) if error.code == "InvalidInstanceID.NotFound" else error from None

    def terminate(self, provider_ids: Sequence[str]) -> dict[str, CloudError | None]:
        wanted = _instance_ids(provider_ids)
        errors = {wanted[each]: _shifted(each) for each in self._in_shifted_zones(wanted)}
        errors |= self._refusals(set(wanted.values()) - errors.keys())
        for some in chunks(sorted(set(wanted.values()) - errors.keys()), _MOST_TERMINATIONS):
            errors |= self._terminate(some)
        return {each: errors.get(wanted[each]) if each in wanted else _not_found(each) for each in provider_ids}

    def _in_shifted_zones(self, provider_ids: Iterable[str]) -> list[str]:
        zones = self._shifted_zones()
        return [each for each in provider_ids if zone_of(each) in zones] if zones else []

    def _refusals(self, instance_ids: set[str]) -> dict[str, CloudError]:
        """An error for each instance that is not known to be ours.

        The IAM policy guards other people's instances too, but the role may be broader than that policy.
        """
        unsure = instance_ids - self._owned
        try:
            shown = self._by_id(unsure)
        except AwsError as error:
            return dict.fromkeys(unsure, error)
        refusals = {each: _not_found(each) for each in unsure - shown.keys()}
        for each, described in shown.items():
            if not tags.is_owned(self._cluster_name, described.tags):
                refusals[each] = CloudError("NotOwned", f"{each} lacks this cluster's ownership tags and is left alone")
        return refusals

    def _terminate(self, instance_ids: list[str]) -> dict[str, CloudError]:
        """Terminates a batch.

        One unknown or protected instance fails the whole call, so a failed batch is halved to find it.
        """
        errors: dict[str, CloudError] = {}
        batches, calls = [instance_ids], 0
        while batches:
            batch = batches.pop()
            calls += 1
            try:
                self._ec2.terminate(batch, is_retry=calls > 1)
            except AwsError as error:
                is_unknown = error.code.startswith("InvalidInstanceID.")
                if len(batch) == 1:
                    errors[batch[0]] = _not_found(batch[0]) if is_unknown else error
                elif error.is_transient or calls > _MOST_RETRIES:
                    errors |= dict.fromkeys(batch, error)
                else:
                    batches += (batch[len(batch) // 2 :], batch[: len(batch) // 2])
                if is_unknown:
                    # The next try looks them up first, which finds every unknown one in a call or two.
                    self._owned.difference_update(batch)
        return errors

    def _list_owned(self, filters: Filters) -> list[DescribedInstance]:
        found = self._ec2.instances({**tags.ownership_filters(self._cluster_name), **filters})
        return list({each.instance_id: each for each in found if tags.is_owned(self._cluster_name, each.tags)}.values())

    def _by_id(self, instance_ids: Iterable[str]) -> dict[str, DescribedInstance]:
        return {
            described.instance_id: described
            for some in chunks(sorted(set(instance_ids)), _MOST_FILTER_VALUES)
            for described in self._ec2.instances({"instance-id": some})
        }
