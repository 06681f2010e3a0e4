"""The fields that are read of autoscalers, Argo Rollouts and LimitRanges."""

from typing import Any

from rabbet.files.schemas.checks import FieldError, fields, list_of, one_of, text, whole
from rabbet.files.schemas.pod import PLACEMENT_FIELDS, POD_TEMPLATE, QUANTITIES

KEDA_MAX_REPLICAS = 100

_COUNT = whole(0)
_TARGET = {"apiVersion": text, "kind": text, "name": text}


def _check_hpa_range(spec: dict[str, Any]) -> None:
    if spec.setdefault("minReplicas", 1) > spec["maxReplicas"]:
        raise FieldError(f"must be at least minReplicas, which is {spec['minReplicas']}", "maxReplicas")


def _check_keda_range(spec: dict[str, Any]) -> None:
    if spec.setdefault("minReplicaCount", 0) > spec.setdefault("maxReplicaCount", KEDA_MAX_REPLICAS):
        raise FieldError(f"must be at most maxReplicaCount, which is {spec['maxReplicaCount']}", "minReplicaCount")


HPA_SPEC = fields(
    {"scaleTargetRef": fields(_TARGET, required=("kind", "name")), "minReplicas": _COUNT, "maxReplicas": whole(1)},
    required=("scaleTargetRef", "maxReplicas"),
    unread="metrics behavior targetCPUUtilizationPercentage",
    rule=_check_hpa_range,
)
SCALED_OBJECT_SPEC = fields(
    {
        "scaleTargetRef": fields(_TARGET, required=["name"], unread="envSourceContainerName"),
        "minReplicaCount": _COUNT,
        "maxReplicaCount": _COUNT,
    },
    required=["scaleTargetRef"],
    unread="triggers pollingInterval cooldownPeriod initialCooldownPeriod idleReplicaCount fallback advanced",
    rule=_check_keda_range,
)


def _check_pod_source(spec: dict[str, Any]) -> None:
    if "template" not in spec and "workloadRef" not in spec:
        raise FieldError("is required, unless there is a workloadRef", "template")


_ROLLOUT_SPEC = fields(
    {
        "replicas": _COUNT,
        "template": POD_TEMPLATE,
        "workloadRef": fields(
            {**_TARGET, "scaleDown": one_of("", "never", "onsuccess", "progressively")}, required=("kind", "name")
        ),
    },
    unread="""selector strategy analysis minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds
        progressDeadlineAbort restartAt rollbackWindow""",
    elsewhere=dict.fromkeys((*PLACEMENT_FIELDS, "resources"), "spec.template.spec"),
    rule=_check_pod_source,
)


def rollout_spec(value: object) -> Any:
    # Read back from a cluster, a Rollout with a workloadRef has an empty template.
    if isinstance(value, dict) and value.get("workloadRef"):
        value = value | {"template": None}
    return _ROLLOUT_SPEC(value)


def _limit_type(value: object) -> object:
    """Other types are for extensions, and have a domain."""
    return value if isinstance(value, str) and "/" in value else _STANDARD_LIMIT_TYPE(value)


_STANDARD_LIMIT_TYPE = one_of("Container", "Pod", "PersistentVolumeClaim")
LIMIT_RANGE_SPEC = fields(
    {
        "limits": list_of(
            fields(
                {
                    "type": _limit_type,
                    **dict.fromkeys(("default", "defaultRequest", "min", "max", "maxLimitRequestRatio"), QUANTITIES),
                },
                required=["type"],
            )
        )
    }
)
