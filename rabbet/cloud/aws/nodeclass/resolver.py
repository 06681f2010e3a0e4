"""Resolves EC2NodeClasses, and caches the result for launches."""

import math
from functools import partial

from msgspec import structs

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import FALSE, TRUE, UNKNOWN, Condition
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass, as_ec2
from rabbet.cloud.aws.capacity_reservations.condition import resolve_capacity_reservations
from rabbet.cloud.aws.capacity_reservations.inventory import Inventory
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.iam import Iam
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError, Cause
from rabbet.cloud.aws.instance_types.refresh import OFFERINGS, Refresher
from rabbet.cloud.aws.launch import dry_run
from rabbet.cloud.aws.launch.launch_templates import LaunchTemplates
from rabbet.cloud.aws.nodeclass.class_state import ClassState, stored_profile
from rabbet.cloud.aws.nodeclass.cluster_lookup import ClusterLookup
from rabbet.cloud.aws.nodeclass.conditions import failed, stored_condition
from rabbet.cloud.aws.nodeclass.images import ImageResolver
from rabbet.cloud.aws.nodeclass.instance_profiles import InstanceProfiles
from rabbet.cloud.aws.nodeclass.kept_images import stored_image_ids
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache
from rabbet.cloud.aws.nodeclass.network import resolve_network
from rabbet.cloud.aws.nodeclass.resolved import (
    IMAGES_READY,
    PROFILE_READY,
    VALIDATED,
    ResolvedClass,
)
from rabbet.cloud.aws.nodeclass.selectors import Selectors
from rabbet.cloud.aws.nodeclass.validation import Validation
from rabbet.cloud.aws.placement.groups import PlacementGroup
from rabbet.cloud.aws.placement.lookup import resolve_group
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.tags import tag_problem
from rabbet.cloud.aws.user_data.checks import user_data_warnings
from rabbet.cloud.aws.user_data.render import check_user_data
from rabbet.cloud.provider import ClassContext
from rabbet.kube.rate_limit import Clock, Pace

# In lookup intervals.
_PROFILE_INTERVALS = 15
_MOST_WARNINGS = 20


class Resolver:
    """Resolves and validates each EC2NodeClass, and cleans up after a deleted one."""

    def __init__(
        self, session: Session, settings: AwsSettings, refresher: Refresher, templates: LaunchTemplates, clock: Clock
    ) -> None:
        self._session, self._settings, self._clock = session, settings, clock
        self._ec2, self._refresher, self._templates = Ec2(session), refresher, templates
        # An alias takes half a dozen lookups, so a short interval for images needs a higher refresh rate.
        period = min(settings.lookup_interval, settings.subnet_interval, settings.image_interval / 2)
        self._lookups = LookupCache(period.total_seconds(), clock)
        self._retry_seconds = settings.launch_retry_interval.total_seconds()
        self._profiles = InstanceProfiles(Iam(session), self._ec2, settings)
        self.inventory = Inventory(self._ec2, min(settings.lookup_interval, settings.subnet_interval), clock)
        self._known: dict[str, ClassState] = {}
        self.cluster = ClusterLookup(session, settings, self._lookups, clock)
        self.images = ImageResolver(self.cluster.kubernetes_version, clock)

    def last(self, name: str) -> ResolvedClass | None:
        known = self._known.get(name)
        return known.resolution if known else None

    def placement_groups(self) -> tuple[PlacementGroup, ...]:
        resolved = filter(None, map(self.last, sorted(self._known)))
        return tuple({group.id: group for each in resolved for group in each.placement_groups}.values())

    def zones_by_id(self) -> dict[str, str]:
        """The zones of every NodeClass's subnets."""
        resolved = filter(None, map(self.last, list(self._known)))
        return {subnet.zone_id: subnet.zone for each in resolved for subnet in each.subnets}

    def public_subnets(self) -> frozenset[str]:
        """The ids of the NodeClasses' subnets that give instances a public address."""
        found = filter(None, map(self.last, list(self._known)))
        return frozenset(subnet.id for each in found for subnet in each.subnets if subnet.gives_public_address)

    def for_launch(self, node_class: EC2NodeClass) -> ResolvedClass:
        """The last resolution, unless it is of an earlier spec or not ready."""
        last = self.last(node_class.name)
        if last is None or last.node_class.meta.uid != node_class.meta.uid:
            return self.resolve(node_class)
        if last.node_class.meta.generation > node_class.meta.generation:
            node_class = last.node_class
        is_usable = last.node_class.spec == node_class.spec and all(each.is_true for each in last.conditions)
        return last if is_usable else self.resolve(node_class)

    def resolve(self, node_class: EC2NodeClass, context: ClassContext | None = None) -> ResolvedClass:
        """Resolves and validates the NodeClass. Without a context, the last one holds."""
        self._refresher.begin()
        known = self._known.setdefault(node_class.name, ClassState(Validation(self._retry_seconds)))
        with known.resolving:
            last = known.resolution
            if last is None or (last.node_class.spec, last.node_class.meta.uid) != (
                node_class.spec,
                node_class.meta.uid,
            ):
                self._note_change(known, node_class)
            if context:
                self._note_context(known, node_class, context)
            found = self._look_up(node_class, known)
            known.profiles |= {found.profile} - {""}
            if all(condition.is_true for condition in found.conditions):
                found, verdict = self._validate(found, known)
            else:
                unmet = ", ".join(condition.type for condition in found.conditions if not condition.is_true)
                verdict = Condition(VALIDATED, UNKNOWN, "DependenciesNotReady", f"waiting for {unmet}")
            known.resolution = structs.replace(found, conditions=(*found.conditions, verdict))
            return known.resolution

    def look_again(self, name: str) -> None:
        """Has everything that the NodeClass selects looked up when it is next resolved."""
        if known := self._known.get(name):
            known.stale_before = self._clock()

    def passes_again(self, node_class: EC2NodeClass, code: str) -> bool:
        """Repeats the lookups and dry runs after a launch was refused with this code, unless that was just done."""
        known = self._known.get(node_class.name)
        if known is None or known.resolution is None:
            return True
        with known.resolving:
            if known.rechecked_at + self._retry_seconds <= self._clock():
                known.rechecked_at = known.stale_before = self._clock()
                known.validation.launch_error, known.validation.due_at = code, -math.inf
        # The NodeClass may have been edited since the launch was prepared.
        return self.resolve(known.resolution.node_class).conditions[-1].status != FALSE

    def report_failure(self, name: str, reason: str, message: str) -> None:
        """Keeps the NodeClass from being Ready for a while, and has everything that it selects looked up again."""
        if (known := self._known.get(name)) and known.resolution:
            verdict = Condition(VALIDATED, FALSE, reason, message)
            known.validation.conclude(verdict, self._clock())
            self.look_again(name)
            known.resolution = structs.replace(
                known.resolution, conditions=(*known.resolution.conditions[:-1], verdict)
            )

    def release(self, stored: Stored[NodeClass]) -> None:
        name, uid = stored.meta.name, stored.meta.uid
        known = self._known.get(name)
        profiles = stored_profile(stored.status) | (known.profiles if known else set())
        has_had_role = bool(known and known.has_had_role)
        if stored.value and as_ec2(stored.value).spec.role:
            has_had_role = True
            profiles.add(self._profiles.name(as_ec2(stored.value)))
        self._lookups.forget(lambda key: isinstance(key, tuple) and key[:2] == ("profile", uid))
        self._templates.delete_for_class(name)
        try:
            if has_had_role or not self._settings.isolated_vpc:
                self._profiles.delete_all(name, uid, profiles)
        except AwsError as error:
            # A cluster that only ever names its own profiles need not be allowed to read them.
            if has_had_role or error.cause is not Cause.DENIED:
                raise
        self._known.pop(name, None)
        self.images.kept_until.pop(uid, None)

    def refresh(self) -> None:
        self._lookups.refresh()
        self.inventory.refresh()

    def collect_profiles(self, pace: Pace) -> None:
        now = self._clock()
        for known in list(self._known.values()):
            if (
                known.collect_profiles_at <= now
                and known.resolution
                and known.resolution.profile
                and pace.try_acquire()
            ):
                known.collect_profiles_at = retry_at = now + 6 * self._settings.launch_template_ttl.total_seconds()
                uid, current = known.resolution.node_class.meta.uid, known.resolution.profile
                is_done = self._profiles.delete_unused(uid, current, known.profiles)
                if is_done and known.collect_profiles_at == retry_at:
                    known.collect_profiles_at = math.inf

    def _note_change(self, known: ClassState, node_class: EC2NodeClass) -> None:
        known.validation, known.rechecked_at = Validation(self._retry_seconds), -math.inf
        if last := known.resolution:
            known.stale_before = self._clock()
            if last.node_class.spec.alias != node_class.spec.alias:
                known.kept_images = frozenset()
            if last.node_class.spec.role != node_class.spec.role:
                # Or a refresh would make the old profile again after it has been deleted.
                self._lookups.forget(
                    lambda key: key == ("profile", last.node_class.meta.uid, last.node_class.spec.role)
                )
        known.has_had_role |= bool(node_class.spec.role)
        if known.has_had_role:
            # By then EC2 lists every instance that was launched with the earlier profile.
            known.collect_profiles_at = self._clock() + self._settings.launch_template_ttl.total_seconds()

    def _note_context(self, known: ClassState, node_class: EC2NodeClass, context: ClassContext) -> None:
        now = self._clock()
        # A leader resolves each NodeClass every few seconds, so after a gap the status is someone else's.
        if known.context_at + self._settings.lookup_interval.total_seconds() < now:
            known.profiles |= stored_profile(context.status)
            if known.validation.verdict.status == UNKNOWN:
                known.validation = Validation(self._retry_seconds, stored_condition(context, node_class, VALIDATED))
            is_edited = context.conditions and not stored_condition(context, node_class, IMAGES_READY)
            known.kept_images = frozenset() if is_edited else stored_image_ids(context.status)
        if context.pools != known.context.pools and not known.validation.verdict.is_true:
            known.validation.due_at = -math.inf
        known.context, known.context_at = context, now

    def _look_up(self, node_class: EC2NodeClass, known: ClassState) -> ResolvedClass:
        spec, settings, since = node_class.spec, self._settings, known.stale_before
        selection = Selectors(self._session, self._lookups, self._clock(), since)
        subnets, has_subnets, groups, has_groups = resolve_network(node_class, selection, settings.region)
        images, has_images = self.images.resolve(node_class, selection, known)
        profile, has_profile = self._profile(node_class, since)
        interval = min(settings.lookup_interval, settings.subnet_interval)
        placed, has_placement = resolve_group(self._ec2, self._lookups, spec.placement_group, interval, since)
        reserved, has_reserved = resolve_capacity_reservations(
            self.inventory,
            node_class,
            since,
            placed.name if placed else "",
            is_enabled=not settings.use_open_reservations,
        )
        conditions = (has_images, has_subnets, has_groups, has_profile, has_placement, *has_reserved)
        doubted = tuple(serves for serves, _ in selection.unanswered)
        return ResolvedClass(
            node_class,
            self.cluster.given(),
            subnets,
            groups,
            images,
            profile,
            conditions,
            doubted,
            settings.use_open_reservations,
            reserved,
            placed,
        )

    def _profile(self, node_class: EC2NodeClass, since: float) -> tuple[str, Condition]:
        role = node_class.spec.role
        if not role or self._settings.is_read_only:
            return node_class.spec.instance_profile, Condition.met(PROFILE_READY)
        try:
            ensure = partial(self._profiles.ensure, node_class)
            interval = _PROFILE_INTERVALS * self._settings.lookup_interval
            name = self._lookups.get(("profile", node_class.meta.uid, role), ensure, interval, since)
        except AwsError as error:
            if error.code != "NoSuchEntity":
                return "", failed(PROFILE_READY, error)
            message = f"IAM has no role {role}; create it, or correct spec.role ({error})"
            return "", Condition(PROFILE_READY, FALSE, "RoleNotFound", message)
        return name, Condition.met(PROFILE_READY)

    def _validate(self, found: ResolvedClass, known: ClassState) -> tuple[ResolvedClass, Condition]:
        try:
            found = structs.replace(found, cluster=self.cluster.completed(found.cluster, found.node_class.spec.family))
        except AwsError as error:
            failure = failed(VALIDATED, error)
            fix = "outside EKS, set CLUSTER_ENDPOINT and, for AL2023, CLUSTER_CIDR"
            return found, structs.replace(failure, message=f"{failure.message}; {fix}")
        if (unlisted := self._refresher.errors.get(OFFERINGS)) and self._refresher.region_data.zones_by_type is None:
            return found, failed(VALIDATED, unlisted)
        if known.validation.due_at <= self._clock():
            self._run_checks(found, known)
        if not known.validation.verdict.is_true:
            return found, known.validation.verdict
        warnings = [f"spec.userData: {each}" for each in user_data_warnings(found.node_class.spec)[:_MOST_WARNINGS]]
        warned = Condition(VALIDATED, TRUE, "UserDataWarning", " | ".join(warnings))
        return found, warned if warnings else Condition.met(VALIDATED)

    def _run_checks(self, found: ResolvedClass, known: ClassState) -> None:
        spec, context, now = found.node_class.spec, known.context, self._clock()
        if problem := tag_problem(found.node_class):
            known.validation.conclude(Condition(VALIDATED, FALSE, "TagValidationFailed", f"spec.tags: {problem}"), now)
        elif problem := check_user_data(spec, found.cluster):
            known.validation.conclude(Condition(VALIDATED, FALSE, "InvalidUserData", f"spec.userData: {problem}"), now)
        else:
            if not self._settings.is_read_only:
                self._session.prepare_launches()
            region_catalog, is_off = (
                self._refresher.region_data.region_catalog(found.placement_groups),
                self._settings.disable_dry_run,
            )
            samples = [] if is_off else dry_run.samples(found, region_catalog, context.pools, context.launched_types)
            known.validation.run(
                samples,
                lambda sample: dry_run.refusal_of(self._ec2, self._templates, dry_run.call_for(found, sample)),
                "" if spec.role else spec.instance_profile,
                now,
            )
