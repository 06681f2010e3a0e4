"""The Kubernetes kinds that a plan reads from files, and the fields of each that it reads."""

from collections.abc import Iterable, Mapping
from typing import Any

from rabbet.files.schemas.applications import HPA_SPEC, LIMIT_RANGE_SPEC, SCALED_OBJECT_SPEC, rollout_spec
from rabbet.files.schemas.checks import Check, anything, fields, flag, list_of, one_of, text, whole
from rabbet.files.schemas.pod import (
    CLAIM_SPEC,
    CLAIM_TEMPLATE,
    EFFECTS,
    METADATA,
    NODE_SELECTOR,
    PLACEMENT_FIELDS,
    POD_SPEC,
    POD_TEMPLATE,
    PRESENT,
    QUANTITIES,
    TEXTS,
    TOLERATIONS,
    label_key,
    label_value,
    labels,
)

_COUNT = whole(0)
_CONDITIONS = list_of(fields({"type": text, "status": anything, "reason": text}, unread=""))


def _kind(read: Mapping[str, Check], required: Iterable[str] = (), unread: str = "") -> Check:
    return fields(
        {"metadata": METADATA, **read},
        required=("metadata", *required),
        unread=f"apiVersion kind status {unread}",
        elsewhere=dict.fromkeys((*PLACEMENT_FIELDS, "replicas", "template"), "spec")
        | dict.fromkeys(("name", "namespace", "labels"), "metadata"),
    )


def _workload_spec(read: Mapping[str, Check], unread: str) -> Check:
    return fields(
        {"template": POD_TEMPLATE, **read},
        required=["template"],
        unread=f"selector minReadySeconds revisionHistoryLimit {unread}",
        elsewhere=dict.fromkeys((*PLACEMENT_FIELDS, "resources"), "spec.template.spec") | {"spec": "spec.template"},
    )


def _workload(read: Mapping[str, Check], unread: str = "") -> Check:
    return _kind({"spec": _workload_spec(read, unread)}, ["spec"])


def _spell_statuses(status: dict[str, Any]) -> None:
    """Turns booleans in conditions into text, since a hand-written Node leaves True unquoted."""
    for condition in status.get("conditions", ()):
        condition["status"] = str(condition.get("status"))


def _status(read: Mapping[str, Check], unread: str = "") -> Check:
    return fields({"conditions": _CONDITIONS, **read}, unread=unread, rule=_spell_statuses)


_HELD = list_of(fields({"name": text, "resources": fields({"requests": QUANTITIES}, unread="")}, unread=""))
_TAINT = fields(
    {"key": label_key, "value": label_value, "effect": one_of(*EFFECTS), "timeAdded": text}, required=("key", "effect")
)
_TOPOLOGY = fields({"matchLabelExpressions": list_of(fields({"key": label_key, "values": TEXTS}, required=["key"]))})
_JOB_SPEC = _workload_spec(
    {"parallelism": _COUNT, "completions": _COUNT, "suspend": flag},
    """activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode managedBy manualSelector
    maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy ttlSecondsAfterFinished""",
)
_CRON_JOB_SPEC = fields(
    {"jobTemplate": fields({"metadata": METADATA, "spec": _JOB_SPEC}, required=["spec"]), "suspend": flag},
    required=["jobTemplate"],
    unread="""schedule timeZone concurrencyPolicy startingDeadlineSeconds successfulJobsHistoryLimit
    failedJobsHistoryLimit""",
    elsewhere=dict.fromkeys(("template", "parallelism", "completions"), "spec.jobTemplate.spec"),
)

SCHEMAS: Mapping[tuple[str, str], Check] = {
    ("apps", "Deployment"): _workload({"replicas": _COUNT}, "strategy paused progressDeadlineSeconds"),
    ("apps", "ReplicaSet"): _workload({"replicas": _COUNT}),
    ("apps", "DaemonSet"): _workload({}, "updateStrategy"),
    ("apps", "StatefulSet"): _workload(
        {"replicas": _COUNT, "ordinals": fields({"start": _COUNT}), "volumeClaimTemplates": list_of(CLAIM_TEMPLATE)},
        "serviceName podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy",
    ),
    ("batch", "Job"): _kind({"spec": _JOB_SPEC, "status": _status({"succeeded": _COUNT})}, ["spec"]),
    ("batch", "CronJob"): _kind({"spec": _CRON_JOB_SPEC}, ["spec"]),
    ("argoproj.io", "Rollout"): _kind({"spec": rollout_spec}, ["spec"]),
    ("autoscaling", "HorizontalPodAutoscaler"): _kind(
        {"spec": HPA_SPEC, "status": _status({"desiredReplicas": _COUNT})}, ["spec"]
    ),
    ("keda.sh", "ScaledObject"): _kind({"spec": SCALED_OBJECT_SPEC, "status": _status({})}, ["spec"]),
    ("", "LimitRange"): _kind({"spec": LIMIT_RANGE_SPEC}),
    ("", "Pod"): _kind(
        {
            "spec": POD_SPEC,
            "status": _status(
                {"phase": text, "containerStatuses": _HELD, "initContainerStatuses": _HELD},
                "ephemeralContainerStatuses",
            ),
        },
        ["spec"],
    ),
    ("", "PodTemplate"): _kind({"template": POD_TEMPLATE}, ["template"]),
    ("", "Node"): _kind(
        {
            "spec": fields({"providerID": text, "unschedulable": flag, "taints": list_of(_TAINT)}, unread=""),
            "status": _status({"capacity": QUANTITIES, "allocatable": QUANTITIES}),
        }
    ),
    ("", "Namespace"): _kind({}, unread="spec"),
    ("", "PersistentVolumeClaim"): _kind({"spec": CLAIM_SPEC, "status": _status({"phase": text})}),
    ("", "PersistentVolume"): _kind(
        {
            "spec": fields(
                {
                    "nodeAffinity": fields({"required": NODE_SELECTOR}),
                    "csi": fields({"driver": text}, unread=""),
                    "claimRef": fields({"namespace": text, "name": text}, unread=""),
                    "storageClassName": text,
                    "awsElasticBlockStore": PRESENT,
                    "capacity": QUANTITIES,
                    "accessModes": TEXTS,
                    "volumeMode": text,
                },
                unread="iscsi",
            ),
            "status": _status({"phase": text}),
        }
    ),
    ("storage.k8s.io", "StorageClass"): _kind(
        {
            "provisioner": text,
            "volumeBindingMode": one_of("Immediate", "WaitForFirstConsumer"),
            "allowedTopologies": list_of(_TOPOLOGY),
        },
        unread="parameters reclaimPolicy allowVolumeExpansion mountOptions",
    ),
    ("storage.k8s.io", "CSINode"): _kind(
        {
            "spec": fields(
                {"drivers": list_of(fields({"name": text, "allocatable": fields({"count": _COUNT})}, unread=""))}
            )
        }
    ),
    ("scheduling.k8s.io", "PriorityClass"): _kind({"value": whole(), "globalDefault": flag}, ["value"]),
    ("node.k8s.io", "RuntimeClass"): _kind(
        {
            "overhead": fields({"podFixed": QUANTITIES}),
            "scheduling": fields({"nodeSelector": labels, "tolerations": TOLERATIONS}),
        }
    ),
    ("karpenter.sh", "NodeClaim"): _kind({"spec": anything, "status": anything}, ["spec"]),
}
