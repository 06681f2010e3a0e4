"""Karpenter's settings as values of Rabbet's chart, and where the two programs' settings differ. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from rabbet.api.durations import parse_duration
from rabbet.api.karpenter.deployment import Variable
from rabbet.program import feature_gates
from rabbet.program.settings import show
from rabbet.reports.container_settings import Setup


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError(text)
    return text.lower() in ("1", "t", "true")


def _duration(text: str) -> str:
    return show(parse_duration(text))


@dataclass(frozen=True)
class _Shared:
    """A setting that both programs have."""

    chart_key: str
    parse: Callable[[str], object] = str
    default: str | None = None
    """Of both programs. None where Rabbet may set what Karpenter leaves unset."""


SHARED = {
    "CLUSTER_NAME": _Shared("clusterName"),
    "CLUSTER_ENDPOINT": _Shared("clusterEndpoint"),
    "CLUSTER_CA_BUNDLE": _Shared("clusterCABundle"),
    "AWS_REGION": _Shared("region"),
    "INTERRUPTION_QUEUE": _Shared("interruptionQueue"),
    "BATCH_IDLE_DURATION": _Shared("batchIdleDuration", _duration, "1s"),
    "BATCH_MAX_DURATION": _Shared("batchMaxDuration", _duration, "10s"),
    "PREFERENCE_POLICY": _Shared("preferencePolicy", str, "Respect"),
    "MIN_VALUES_POLICY": _Shared("minValuesPolicy", str, "Strict"),
    "VM_MEMORY_OVERHEAD_PERCENT": _Shared("vmMemoryOverheadPercent", float, "0.075"),
    "RESERVED_ENIS": _Shared("reservedENIs", int, "0"),
    "SUBNET_REFRESH_INTERVAL": _Shared("subnetRefreshInterval", _duration, "1m"),
    "AMI_REFRESH_INTERVAL": _Shared("amiRefreshInterval", _duration),
    "ISOLATED_VPC": _Shared("isolatedVPC", _switch, "false"),
    "EKS_CONTROL_PLANE": _Shared("eksControlPlane", _switch, "false"),
    "ENABLE_ZONAL_SHIFT": _Shared("enableZonalShift", _switch, "false"),
    "SCHEDULER_CONFIG": _Shared("schedulerConfig"),
    "DISABLE_DRY_RUN": _Shared("disableDryRun", _switch, "false"),
    "DISABLE_CLUSTER_STATE_OBSERVABILITY": _Shared("disableClusterStateObservability", _switch, "false"),
}
# Before 1.6 the gate ReservedCapacity was off, or did not exist.
_BEFORE_RESERVED_CAPACITY = re.compile(r":v?(0\.\d+|1\.[0-5])\.\d")
_MISSING_FEATURES = {"IGNORE_DRA_REQUESTS": False}
# About Karpenter's own process, or something that Rabbet always does.
_NOT_COPIED = re.compile(
    r"KUBERNETES_MIN_VERSION|KARPENTER_SERVICE|SYSTEM_NAMESPACE|METRICS_PORT|HEALTH_PROBE_PORT|MEMORY_LIMIT"
    r"|CPU_REQUESTS|LOG_.*|LEADER_ELECTION_.*|DISABLE_(LEADER_ELECTION|CONTROLLER_WARMUP|WEBHOOK)|WEBHOOK_.*"
    r"|ENABLE_PROFILING|AWS_FEATURE_GATES|GO(GC|MEMLIMIT|MAXPROCS|DEBUG)"
)
_MUST_MATCH = re.compile(r"AWS_.*|(HTTPS?|NO)_PROXY|KUBE_CLIENT_.*|SSL_CERT_.*", re.IGNORECASE)


def chart_values(karpenter: Setup, account_annotations: Mapping[str, str]) -> dict[str, object]:
    variables = karpenter.variables
    settings = {
        shared.chart_key: value
        for name, shared in SHARED.items()
        if name in variables and not isinstance(value := _value(karpenter, name), Variable | None)
    }
    if not _is_reference(karpenter, "FEATURE_GATES"):
        gates = _karpenters_gates(karpenter)
        settings["featureGates"] = {name[0].lower() + name[1:]: gates[name] for name in feature_gates.DEFAULTS}
    env = [_escaped(each) for name, each in variables.items() if _is_copied_as_variable(karpenter, name)]
    # The chart has a /tmp of its own.
    mounts = [each for each in karpenter.container.get("volumeMounts", []) if each["mountPath"] != "/tmp"]
    volumes = [each for each in karpenter.pod.get("volumes", []) if each["name"] in {one["name"] for one in mounts}]
    level = variables.get("LOG_LEVEL", Variable("")).value.lower()
    identity = {key: value for key, value in account_annotations.items() if key.startswith("eks.amazonaws.com/")}
    return _without_empty(
        settings=settings,
        logLevel=level if level in ("debug", "info", "error") else None,
        serviceAccount=_without_empty(annotations=identity),
        provisioner=_without_empty(env=msgspec.to_builtins(env), volumes=volumes, volumeMounts=mounts),
        nodeSelector=karpenter.pod.get("nodeSelector"),
        tolerations=karpenter.pod.get("tolerations"),
    )


def unsupported(karpenter: Setup) -> list[str]:
    """What is turned on in Karpenter and missing from Rabbet, each as `NAME=value`."""
    gates = _gates(karpenter, "FEATURE_GATES") | _gates(karpenter, "AWS_FEATURE_GATES")
    found = [f"{name}=true" for name, is_on in gates.items() if is_on and name not in feature_gates.DEFAULTS]
    for name, missing in _MISSING_FEATURES.items():
        if name in karpenter.variables and _parsed(_switch, karpenter.variables[name].value) is missing:
            found.append(f"{name}={show(missing)}")
    return found


def differences(karpenter: Setup, rabbet: Setup) -> Iterator[str]:
    for name in SHARED:
        theirs, ours = _value(karpenter, name), _value(rabbet, name)
        if theirs is not None and str(theirs).lower() != str(ours).lower():
            yield f"{name} is {_shown(theirs)} in Karpenter and {_shown(ours)} in Rabbet"
    if not _is_reference(karpenter, "FEATURE_GATES"):
        their_gates, our_gates = _karpenters_gates(karpenter), feature_gates.DEFAULTS | _gates(rabbet, "FEATURE_GATES")
        for name in feature_gates.DEFAULTS:
            if their_gates[name] != our_gates[name]:
                yield f"the gate {name} is {show(their_gates[name])} in Karpenter and {show(our_gates[name])} in Rabbet"
    for name, variable in karpenter.variables.items():
        matters = name == "FEATURE_GATES" or (_MUST_MATCH.fullmatch(name) and name not in SHARED)
        if matters and _is_copied_as_variable(karpenter, name) and rabbet.variables.get(name) != variable:
            # The values are not shown: a proxy's may hold a password.
            yield f"{name} is set in Karpenter, and {'differs' if name in rabbet.variables else 'is unset'} in Rabbet"


def _value(setup: Setup, name: str) -> object:
    """The Variable itself, if its value is kept elsewhere. Karpenter uses its default for one that it cannot parse."""
    shared, variable = SHARED[name], setup.variables.get(name, Variable(name))
    if variable.value_from:
        return variable
    parsed = _parsed(shared.parse, variable.value) if variable.value else None
    return shared.parse(shared.default) if parsed is None and shared.default else parsed


def _parsed(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except ValueError:
        return None


def _shown(value: object) -> str:
    text = "read from a Secret or a field" if isinstance(value, Variable) else show(value) or "unset"
    return text if len(text) <= 80 else f"{text[:77]}..."


def _gates(setup: Setup, name: str) -> dict[str, bool]:
    pairs = (each.partition("=") for each in setup.variables.get(name, Variable(name)).value.split(","))
    return {gate.strip(): _parsed(_switch, value.strip()) is True for gate, _, value in pairs if gate.strip()}


def _karpenters_gates(karpenter: Setup) -> dict[str, bool]:
    is_old = _BEFORE_RESERVED_CAPACITY.search(karpenter.container.get("image", ""))
    return feature_gates.DEFAULTS | {"ReservedCapacity": not is_old} | _gates(karpenter, "FEATURE_GATES")


def _is_reference(setup: Setup, name: str) -> bool:
    return name in setup.variables and setup.variables[name].value_from is not None


def _is_copied_as_variable(karpenter: Setup, name: str) -> bool:
    if name in SHARED or name == "FEATURE_GATES":
        return _is_reference(karpenter, name)
    # This one names Karpenter's container, and the API server would refuse it in another.
    is_own = "resourceFieldRef" in (karpenter.variables[name].value_from or {})
    return not (is_own or name in _MISSING_FEATURES or _NOT_COPIED.fullmatch(name))


def _escaped(variable: Variable) -> Variable:
    """Escapes a value that is already expanded, so that the kubelet leaves its `$$` alone."""
    return Variable(variable.name, variable.value.replace("$$", "$$$$"), variable.value_from)


def _without_empty(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}
