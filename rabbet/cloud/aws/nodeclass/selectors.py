"""Finds the subnets, security groups and images that a NodeClass's selector terms choose."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

from msgspec import Struct

from rabbet.api import names
from rabbet.api.requirements import ANYTHING, Requirement, Requirements
from rabbet.cloud.aws.api.ami_aliases import variants
from rabbet.cloud.aws.api.ec2nodeclass import Alias, SelectorTerm
from rabbet.cloud.aws.api.hardware import ARCHITECTURES
from rabbet.cloud.aws.clients import ssm
from rabbet.cloud.aws.clients.ec2 import Ec2, Filters
from rabbet.cloud.aws.clients.ec2_answers import Image, SecurityGroup, Subnet
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache

T = TypeVar("T", Subnet, SecurityGroup)


class ChosenImage(Struct, frozen=True):
    """An AMI, and the instance types that it serves."""

    id: str
    name: str
    is_deprecated: bool
    serves: Requirements


def image_for(images: Iterable[ChosenImage], labels: Mapping[str, str]) -> ChosenImage | None:
    return next((image for image in images if image.serves.matches(labels)), None)


class Selectors:
    """Resolves selector terms through the lookup cache. Each method raises AwsError when AWS has never answered it."""

    def __init__(self, session: Session, lookups: LookupCache, now: float, since: float) -> None:
        self._session, self._ec2, self._lookups, self._since = session, Ec2(session), lookups, since
        self._settings = session.settings
        self.unanswered: list[tuple[Requirements, AwsError]] = []
        """Of the last search for images: the types whose image may be one that could not be looked up."""
        self._today = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%S")

    def subnets(self, terms: Sequence[SelectorTerm]) -> tuple[Subnet, ...]:
        found = self._find(self._ec2.subnets, terms, "subnet-id", self._settings.subnet_interval)
        return tuple(sorted(found, key=lambda subnet: (subnet.zone, subnet.id)))

    def security_groups(self, terms: Sequence[SelectorTerm]) -> tuple[SecurityGroup, ...]:
        found = self._find(self._ec2.security_groups, terms, "group-id", self._settings.lookup_interval)
        return tuple(sorted(found, key=lambda group: group.id))

    def alias_images(self, alias: Alias, minor: int) -> tuple[ChosenImage, ...]:
        named, self.unanswered = [], []
        for variant in variants(alias, minor):
            try:
                named.append((self._parameter(variant.parameter), variant))
            except AwsError as error:
                self.unanswered.append((variant.serves, error))
        images = {image.id: image for image in self._by_id({image_id for image_id, _ in named if image_id})}
        return self._unless_none(
            tuple(self._chosen(images[each], variant.serves) for each, variant in named if each and each in images)
        )

    def images_by_id(self, ids: Collection[str]) -> list[ChosenImage]:
        """The images with these ids that are still available."""
        return [self._chosen(image, ANYTHING) for image in self._by_id(ids)]

    def term_images(self, terms: Sequence[SelectorTerm]) -> tuple[ChosenImage, ...]:
        """The best for each architecture: not deprecated, then newest, then last by name."""
        found: list[Image] = []
        self.unanswered = []
        for term in terms:
            try:
                found += self._matching_images(term)
            except AwsError as error:
                # A transient error is waited out, since that term may have a newer image than the others.
                if error.is_transient:
                    raise
                self.unanswered.append((ANYTHING, error))
        found.sort(key=lambda image: (not self._is_deprecated(image), image.creation_date, image.name, image.id))
        best = {ARCHITECTURES[image.architecture]: image for image in found if image.architecture in ARCHITECTURES}
        return self._unless_none(
            tuple(
                self._chosen(best[arch], Requirements([Requirement.one_of(names.ARCH, [arch])]))
                for arch in sorted(best)
            )
        )

    def _unless_none(self, images: tuple[ChosenImage, ...]) -> tuple[ChosenImage, ...]:
        if self.unanswered and not images:
            raise self.unanswered[0][1]
        return images

    def _by_id(self, ids: Collection[str]) -> tuple[Image, ...]:
        return self._images({"image-id": sorted(ids)}) if ids else ()

    def _find(
        self, describe: Callable[[Filters], tuple[T, ...]], terms: Sequence[SelectorTerm], by: str, interval: timedelta
    ) -> list[T]:
        ids = sorted({term.id for term in terms if term == SelectorTerm(id=term.id)} - {""})
        questions = [_filters(term, by, "group-name") for term in terms if term != SelectorTerm(id=term.id)]
        found = {
            item.id: item
            for filters in ([{by: ids}] if ids else []) + questions
            # No filter at all would select everything in the account.
            if filters
            for item in self._lookups.get((by, _key(filters)), partial(describe, filters), interval, self._since)
        }
        return list(found.values())

    def _matching_images(self, term: SelectorTerm) -> tuple[Image, ...]:
        filters = _filters(term, "image-id", "name")
        if term.ssm_parameter:
            image_id = self._parameter(term.ssm_parameter)
            if not image_id or not image_id.startswith("ami-") or term.id not in ("", image_id):
                return ()
            filters["image-id"] = [image_id]
        # Anyone can publish an image under any name.
        owners = (term.owner,) if term.owner else ("self", "amazon") if term.name and "image-id" not in filters else ()
        return self._images(filters, owners) if filters else ()

    def _images(self, filters: Filters, owners: tuple[str, ...] = ()) -> tuple[Image, ...]:
        fetch = partial(self._ec2.images, filters, owners)
        return self._lookups.get(("images", _key(filters), owners), fetch, self._settings.image_interval, self._since)

    def _parameter(self, name: str) -> str | None:
        fetch = partial(ssm.parameter, self._session, name)
        return self._lookups.get(("parameter", name), fetch, self._settings.image_interval, self._since)

    def _is_deprecated(self, image: Image) -> bool:
        return bool(image.deprecation_time) and image.deprecation_time < self._today

    def _chosen(self, image: Image, serves: Requirements) -> ChosenImage:
        return ChosenImage(image.id, image.name, self._is_deprecated(image), serves)


def _filters(term: SelectorTerm, by_id: str, by_name: str) -> dict[str, list[str]]:
    filters = {by_id: term.id, by_name: term.name} | {f"tag:{key}": value for key, value in term.tags}
    return {name: [value] for name, value in filters.items() if value}


def _key(filters: Filters) -> tuple[tuple[str, ...], ...]:
    return tuple((name, *values) for name, values in sorted(filters.items()))


def describe_terms(terms: Sequence[SelectorTerm]) -> str:
    def words(term: SelectorTerm) -> str:
        fields = {"id": term.id, "name": term.name, "owner": term.owner, "ssmParameter": term.ssm_parameter}
        parts = [f"{name} {value}" for name, value in fields.items() if value]
        return " and ".join(parts + [f"tag {key}={value}" for key, value in term.tags])

    return ", or ".join(map(words, terms))[:600]
