"""The input and the result of a `rabbet doctor` check."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from msgspec import Struct, field

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Meta
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube import kinds
from rabbet.kube.client import ApiError, Client
from rabbet.kube.leader_election import LEASE, Lease
from rabbet.kube.standby import CONTROLLER
from rabbet.reports.installation import BINDER_LEASE, USUAL_NAMESPACE, find_named
from rabbet.reports.leadership import Leadership, find_leadership


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class CheckResult(Struct, frozen=True):
    result: Result
    message: str
    fix: str = ""


class _Service(Struct):
    name: str = ""
    namespace: str = ""


class _Target(Struct, rename="camel"):
    service: _Service | None = None
    ca_bundle: bytes = b""


class Hook(Struct, rename="camel"):
    name: str
    client_config: _Target
    failure_policy: str = "Fail"


class HookConfiguration(Struct):
    meta: Meta = field(name="metadata")
    webhooks: tuple[Hook, ...] = ()


class _RolloutStatus(Struct, rename="camel"):
    ready_replicas: int = 0


class _Rollout(Struct):
    meta: Meta = field(name="metadata")
    status: _RolloutStatus = field(default_factory=_RolloutStatus)


MUTATING_HOOKS, VALIDATING_HOOKS = (
    kinds.bare_kind("admissionregistration.k8s.io/v1", name, f"{name.lower()}s").read_as(HookConfiguration)
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)


@dataclass
class CheckContext:
    """The cluster's objects, each read once, when a check first asks for it."""

    client: Client
    given_namespace: str | None
    now: datetime
    aws_cluster: str | None = None

    @cached_property
    def leadership(self) -> Leadership:
        return find_leadership(self.client, self.given_namespace, self.now)

    @cached_property
    def binder_lease(self) -> Lease | None:
        return find_named(self.client, LEASE, BINDER_LEASE, self.given_namespace)

    @cached_property
    def hook(self) -> Hook | None:
        found = self.client.get(MUTATING_HOOKS, "rabbet")
        return found.webhooks[0] if found and found.webhooks else None

    @cached_property
    def namespace(self) -> str:
        if self.given_namespace:
            return self.given_namespace
        # Only the text of a fix needs it, so a missing permission must not hide the failure.
        with suppress(ApiError):
            if self.binder_lease:
                return self.binder_lease.meta.namespace
        with suppress(ApiError):
            if self.hook and self.hook.client_config.service:
                return self.hook.client_config.service.namespace
        return USUAL_NAMESPACE

    @cached_property
    def pools(self) -> list[Stored[NodePool]]:
        return self.client.list(kinds.NODE_POOL.referring_to(EC2_NODE_CLASS))

    @cached_property
    def classes(self) -> list[Stored[NodeClass]]:
        return self.client.list(EC2_NODE_CLASS)

    def has_no_ready_pod(self, deployment: str) -> bool:
        """Whether the Deployment has no Ready pod. False when it is missing or may not be read."""
        with suppress(ApiError):
            if found := self.client.get(CONTROLLER.read_as(_Rollout), f"{self.namespace}/{deployment}"):
                return not found.status.ready_replicas
        return False

    def logs(self, program: str) -> str:
        return f"kubectl -n {self.namespace} logs deploy/rabbet-{program}"


Check = Callable[[CheckContext], Iterable[CheckResult]]
