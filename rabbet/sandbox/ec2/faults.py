"""The ways in which EC2 and the kubelets can be told to misbehave."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec


class Kind(NamedTuple):
    """A kind of fault: its description, and the options that it takes."""

    effect: str
    fields: tuple[str, ...]


_OFFERING = ("instance_type", "zone", "capacity_type")
_MACHINE = (*_OFFERING, "image", "instance")

KINDS = {
    "no-capacity": Kind("Offerings run out after `limit` more instances (0)", (*_OFFERING, "limit", "code")),
    "quota": Kind("Each family group may run `limit` vCPUs (0)", ("instance_type", "capacity_type", "limit")),
    "full-subnet": Kind("Subnets have `limit` addresses left (0), yet report more", ("zone", "subnet", "limit")),
    "fleet-error": Kind("Overrides fail with `code` inside an HTTP 200 answer", (*_OFFERING, "code", "times")),
    "worst-override": Kind("Fleet ignores the allocation strategy and takes `pick` (dearest)", ("pick",)),
    "throttle": Kind("Calls are refused for exceeding the request rate", ("action", "times")),
    "server-error": Kind("Calls fail with `code` (InternalError) and do nothing", ("action", "code", "times")),
    "denied": Kind("Calls are refused as if the IAM policy lacked them", ("action", "times")),
    "denied-launch": Kind(
        "A policy denies running some instances; with `action` CreateFleet, any call that offers one",
        (*_OFFERING, "subnet", "image", "action"),
    ),
    "denied-parameter": Kind("SSM denies the parameters that name `image`", ("image",)),
    "deleted-subnet": Kind("Subnets are no longer listed, and a call that names one is refused", ("zone", "subnet")),
    "deregistered-image": Kind("Images are no longer listed, and cannot be launched", ("image",)),
    "partial-listing": Kind("DescribeInstances sends one instance, then fails on the next page", ("times",)),
    "lost-response": Kind("CreateFleet or `action` is carried out, and the connection drops", ("action", "times")),
    "held-response": Kind(
        "CreateFleet or `action` is carried out, and answered after `seconds`", ("action", "seconds", "times")
    ),
    "delayed-visibility": Kind("Each new `resource` (instance) is unknown for `seconds`", ("resource", "seconds")),
    "dies-at-launch": Kind("New instances terminate at once, as with an unusable KMS key", (*_MACHINE[:4], "times")),
    "slow-shutdown": Kind("Instances stay shutting-down for `seconds`", (*_MACHINE, "seconds")),
    "never-joins": Kind("New instances boot and never register a Node", (*_MACHINE[:4], "times")),
    "less-memory": Kind("New nodes have `percent` (3) less memory than is estimated", (*_MACHINE[:4], "percent")),
    "slow-boot": Kind("Instances take `seconds` longer to register", (*_MACHINE, "seconds")),
    "late-gpu": Kind("Device plugins advertise `seconds` after the node is Ready", (*_MACHINE, "seconds")),
    "late-csi": Kind("The EBS driver registers `seconds` after the node is Ready", (*_MACHINE, "seconds")),
    "slow-detach": Kind("Volumes take `seconds` to detach", (*_MACHINE, "seconds")),
    "not-ready": Kind("Kubelets report NotReady", _MACHINE),
    "unreachable": Kind("Kubelets go silent: no Lease, no pod started or stopped", _MACHINE),
    "status-check": Kind(
        "Running instances have been failing the status `check` (instance) for `seconds` (120)",
        (*_MACHINE, "check", "seconds"),
    ),
    "scheduled-event": Kind(
        "Running instances get the event `code` (instance-retirement), due in `seconds`; with 0 it is completed",
        (*_MACHINE, "code", "seconds"),
    ),
    "zonal-shift": Kind("The cluster is shifted away from `zone` for `seconds` (3600)", ("zone", "seconds")),
    "autoshift": Kind("AWS shifts the cluster away from `zone`", ("zone",)),
    "spot-notice": Kind(
        "Running spot instances get a notice and end `seconds` (120) later", (*_MACHINE, "seconds", "times")
    ),
}
PICKS = ("dearest", "least-cpu", "least-memory", "fewest-pods", "random")
RESOURCES = ("instance", "launch-template", "instance-profile")
CHECKS = ("instance", "system", "ebs")
_CHOICES = {"check": CHECKS, "pick": PICKS, "resource": RESOURCES, "capacity_type": ("on-demand", "spot")}
_FOR_A_DAY = 86_400.0


class Fault(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """One misbehaviour. It lasts until it is cleared, or has struck `times` times.

    The selectors take `*` and `?`, and an absent one matches everything. `image` is an id or a name, `instance` an id
    or a node name. Where `seconds` has no stated default, the delay lasts until the fault is cleared.
    """

    kind: str
    action: str | None = None
    instance_type: str | None = None
    zone: str | None = None
    capacity_type: str | None = None
    subnet: str | None = None
    image: str | None = None
    instance: str | None = None
    resource: str | None = None
    code: str | None = None
    pick: str | None = None
    limit: int | None = None
    times: int | None = None
    seconds: float | None = None
    percent: float | None = None
    check: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"there is no fault {self.kind!r}; choose from {', '.join(KINDS)}")
        for field, value in self.settings().items():
            name = field.replace("_", "-")
            if field not in KINDS[self.kind].fields:
                takes = ", ".join(KINDS[self.kind].fields).replace("_", "-")
                raise ValueError(f"{self.kind} has no {name}; it takes {takes}")
            if field in _CHOICES and value not in _CHOICES[field]:
                raise ValueError(f"{name} must be one of {', '.join(_CHOICES[field])}, not {value!r}")
            least, most = (1 if field == "times" else 0), (99 if field == "percent" else 10**9)
            if not isinstance(value, str) and not least <= value <= most:
                raise ValueError(f"{name} must be between {least} and {most:,}, not {value}")
        if self.kind == "denied-launch" and self.action not in (None, "RunInstances", "CreateFleet"):
            raise ValueError(f"the action of denied-launch is RunInstances or CreateFleet, not {self.action!r}")
        if self.kind in ("zonal-shift", "autoshift") and not self.zone:
            raise ValueError(f"{self.kind} needs a zone")
        if self.kind == "fleet-error" and not self.code:
            raise ValueError("fleet-error needs a code, such as RequestLimitExceeded")

    def settings(self) -> dict[str, str | float]:
        fields = msgspec.structs.asdict(self)
        return {field: value for field, value in fields.items() if field != "kind" and value is not None}

    @property
    def delay(self) -> float:
        return _FOR_A_DAY if self.seconds is None else self.seconds

    def covers(self, **facts: str | tuple[str, ...]) -> bool:
        """Whether every selector that is set matches its fact, or one of the fact's several names."""
        for field, names in facts.items():
            pattern = getattr(self, field)
            if pattern is None and field == "action" and self.kind in ("lost-response", "held-response"):
                pattern = "CreateFleet"
            candidates = (names,) if isinstance(names, str) else names
            if pattern is not None and not any(fnmatchcase(name, pattern) for name in candidates):
                return False
        return True


class ActiveFault(msgspec.Struct, rename="camel"):
    """A fault that has been injected, and how often it has struck."""

    id: int
    fault: Fault
    strikes: int = 0
    launches: int = 0
    at: float = 0
    """When it was injected."""

    @property
    def remaining(self) -> int:
        """How many more instances a fault with a limit lets through."""
        return max(0, (self.fault.limit or 0) - self.launches)


class FaultList:
    """The active faults."""

    def __init__(self) -> None:
        self.active: list[ActiveFault] = []
        self.holding: list[ActiveFault] = []
        """An entry for each response that is being held. Clearing releases it, even if its `times` are used up."""
        self._last_id = 0

    def add(self, fault: Fault) -> ActiveFault:
        self._last_id += 1
        self.active.append(ActiveFault(self._last_id, fault))
        return self.active[-1]

    def clear(self, which: str | None) -> int:
        """Removes the faults of one kind, the one with an id, or all. Returns how many there were."""
        before = len(self.active)
        for entries in (self.active, self.holding):
            entries[:] = [entry for entry in entries if which not in (None, entry.fault.kind, str(entry.id))]
        return before - len(self.active)

    def matching(self, kind: str, **facts: str | tuple[str, ...]) -> Iterator[ActiveFault]:
        """Newest first, so that a later fault overrides an earlier one."""
        return (e for e in self.active[::-1] if e.fault.kind == kind and e.fault.covers(**facts))

    def strike(self, kind: str, **facts: str | tuple[str, ...]) -> Fault | None:
        """The fault that applies, if any, counted against its `times`."""
        entry = next(self.matching(kind, **facts), None)
        if entry is None:
            return None
        entry.strikes += 1
        if entry.strikes == entry.fault.times:
            self.active.remove(entry)
        return entry.fault

    def delay(self, kind: str, **facts: str | tuple[str, ...]) -> float:
        entry = next(self.matching(kind, **facts), None)
        return entry.fault.delay if entry else 0.0

    def invisible_for(self, resource: str) -> float:
        delays = (e.fault for e in self.matching("delayed-visibility"))
        return next((fault.delay for fault in delays if (fault.resource or "instance") == resource), 0.0)
