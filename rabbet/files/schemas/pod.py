"""The fields of a pod that bear on scheduling, with the rules that the API server holds them to."""

import re
from dataclasses import replace
from typing import Any

from rabbet.api.core.pod_spec import PREFERRED, REQUIRED
from rabbet.api.quantity import parse_quantity
from rabbet.api.selectors import is_label_value
from rabbet.files.schemas.checks import (
    Check,
    FieldError,
    anything,
    fields,
    flag,
    list_of,
    map_of,
    one_of,
    quantity,
    text,
    whole,
    wrong,
)
from rabbet.schema.fields import LABEL_KEY, LABEL_VALUE, Text
from rabbet.schema.variables import VARIABLE

_STANDARD_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+")
_ANNOTATION_KEY = replace(LABEL_KEY, noun="an annotation key")

TEXTS = list_of(text)
QUANTITIES = map_of(quantity)
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def _check_form(form: Text, written: str, *path: str) -> str:
    """Checks the text's form, unless it holds an unset variable."""
    if not form.matches(written) and not VARIABLE.search(written):
        raise FieldError(f"is not {form.noun}; {form.fix}", *path)
    return written


def label_key(value: object) -> str:
    return _check_form(LABEL_KEY, text(value))


def label_value(value: object) -> str:
    return _check_form(LABEL_VALUE, text(value))


def _text_map(value: object, item: Check) -> Any:
    """Checks a map of strings. As in the API server, a null value is an empty one."""
    filled = {key: "" if each is None else each for key, each in value.items()} if isinstance(value, dict) else value
    return map_of(item)(filled)


def labels(value: object) -> Any:
    checked = _text_map(value, label_value)
    for key in checked:
        _check_form(LABEL_KEY, key, key)
    return checked


def _annotations(value: object) -> Any:
    checked = _text_map(value, text)
    for key in checked:
        _check_form(_ANNOTATION_KEY, key.lower(), key)
    return checked


METADATA = fields(
    {
        **dict.fromkeys(("name", "generateName", "namespace", "uid", "creationTimestamp", "deletionTimestamp"), text),
        "labels": labels,
        "annotations": _annotations,
        "ownerReferences": list_of(
            fields({"kind": text, "name": text, "uid": text, "controller": flag}, unread="apiVersion")
        ),
    },
    unread="resourceVersion generation finalizers managedFields selfLink deletionGracePeriodSeconds",
    elsewhere={"spec": "the same parent as metadata"},
)


def _check_values(expression: dict[str, Any]) -> None:
    operator, values = expression["operator"], expression.get("values", [])
    if operator in ("In", "NotIn") and not values:
        raise FieldError(f"{operator} needs at least one value", "values")
    if operator in ("Exists", "DoesNotExist") and values:
        raise FieldError(f"{operator} takes no values; remove them, or use In", "values")
    if operator in ("Gt", "Lt") and not (len(values) == 1 and re.fullmatch(r"[+-]?[0-9]{1,19}", values[0])):
        raise FieldError(f'{operator} needs exactly one whole number, as in ["4"]', "values")


def _selected_value(value: object) -> object:
    if not is_label_value(text(value)):
        raise wrong(value, "is not a label value; give each an entry of its own, of letters, digits, '-', '_' and '.'")
    return value


def _expressions(*operators: str, value: Check = text) -> Check:
    operator = one_of("In", "NotIn", "Exists", "DoesNotExist", *operators)
    read = {"key": label_key, "operator": operator, "values": list_of(value)}
    return list_of(fields(read, required=("key", "operator"), rule=_check_values))


def _node_term(value: Check) -> Check:
    return fields({"matchExpressions": _expressions("Gt", "Lt", value=value), "matchFields": _expressions()})


NODE_SELECTOR = fields({"nodeSelectorTerms": list_of(_node_term(_selected_value))}, required=["nodeSelectorTerms"])
_LABEL_SELECTOR = fields({"matchLabels": labels, "matchExpressions": _expressions()})
_POD_TERM = fields(
    {
        "topologyKey": label_key,
        **dict.fromkeys(("labelSelector", "namespaceSelector"), _LABEL_SELECTOR),
        **dict.fromkeys(("matchLabelKeys", "mismatchLabelKeys"), list_of(label_key)),
        "namespaces": TEXTS,
    },
    required=["topologyKey"],
)


def _weighted(key: str, term: Check) -> Check:
    return list_of(fields({"weight": whole(1, 100), key: term}, required=("weight", key)))


_POD_AFFINITY = fields({REQUIRED: list_of(_POD_TERM), PREFERRED: _weighted("podAffinityTerm", _POD_TERM)})
_AFFINITY = fields(
    {
        "nodeAffinity": fields({REQUIRED: NODE_SELECTOR, PREFERRED: _weighted("preference", _node_term(text))}),
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    }
)
_SPREAD = fields(
    {
        "topologyKey": text,
        "maxSkew": whole(1),
        "whenUnsatisfiable": one_of("DoNotSchedule", "ScheduleAnyway"),
        "labelSelector": _LABEL_SELECTOR,
        "minDomains": whole(1),
        "matchLabelKeys": list_of(label_key),
        **dict.fromkeys(("nodeAffinityPolicy", "nodeTaintsPolicy"), one_of("Honor", "Ignore")),
    },
    required=("topologyKey", "maxSkew"),
)


def _check_toleration(toleration: dict[str, Any]) -> None:
    if toleration.get("operator", "") in ("", "Equal"):
        _check_form(LABEL_VALUE, toleration.get("value", ""), "value")


TOLERATIONS = list_of(
    fields(
        {
            "key": lambda key: key if key == "" else label_key(key),
            "operator": one_of("", "Equal", "Exists", "Gt", "Lt"),
            "value": text,
            "effect": one_of("", *EFFECTS),
            "tolerationSeconds": whole(),
        },
        rule=_check_toleration,
    )
)


def _check_resources(resources: dict[str, Any]) -> None:
    for side in ("requests", "limits"):
        for name in resources.get(side, ()):
            if "/" not in name and not _STANDARD_RESOURCE.fullmatch(name):
                fix = "use cpu, memory, ephemeral-storage, or a name with a domain such as nvidia.com/gpu"
                raise FieldError(f"is not a resource; {fix}", side, name)
    for name, asked in resources.get("requests", {}).items():
        limit = resources.get("limits", {}).get(name)
        if limit is not None and parse_quantity(asked) > parse_quantity(limit):
            raise FieldError(f"{asked} is more than the limit of {limit}, which Kubernetes refuses", "requests", name)


_RESOURCES = fields(
    {"requests": QUANTITIES, "limits": QUANTITIES, "claims": anything},
    elsewhere=dict.fromkeys(("cpu", "memory"), "requests or limits"),
    rule=_check_resources,
)
_PORT_NUMBER = whole(0, 65535)
_PORT = fields(
    {"containerPort": _PORT_NUMBER, "hostPort": _PORT_NUMBER, "protocol": one_of("TCP", "UDP", "SCTP"), "hostIP": text},
    unread="name",
)
PLACEMENT_FIELDS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("priorityClassName", "runtimeClassName", "initContainers", "containers", "volumes"),
)
_CONTAINER = fields(
    {"name": text, "resources": _RESOURCES, "ports": list_of(_PORT), "restartPolicy": text},
    unread="""image command args workingDir env envFrom resizePolicy restartPolicyRules volumeMounts volumeDevices
        livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy
        imagePullPolicy securityContext stdin stdinOnce tty""",
    elsewhere=dict.fromkeys(PLACEMENT_FIELDS, "the pod's spec") | dict.fromkeys(("requests", "limits"), "resources"),
)

CLAIM_SPEC = fields(
    {
        "volumeName": text,
        "storageClassName": text,
        "accessModes": TEXTS,
        "resources": fields({"requests": QUANTITIES}, unread="limits"),
        "selector": _LABEL_SELECTOR,
        "volumeMode": text,
    },
    unread="dataSource dataSourceRef volumeAttributesClassName",
)
CLAIM_TEMPLATE = fields({"metadata": METADATA, "spec": CLAIM_SPEC}, unread="apiVersion kind status")
PRESENT = fields({}, unread="")
_VOLUME = fields(
    {
        "name": text,
        "persistentVolumeClaim": fields({"claimName": text}, required=["claimName"], unread="readOnly"),
        "ephemeral": fields({"volumeClaimTemplate": CLAIM_TEMPLATE}, required=["volumeClaimTemplate"]),
        **dict.fromkeys(("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd"), PRESENT),
    },
    unread="configMap secret emptyDir hostPath projected downwardAPI csi nfs image",
)
_NAMED = fields({"name": text}, unread="")

POD_SPEC = fields(
    {
        "containers": list_of(_CONTAINER),
        "initContainers": list_of(_CONTAINER),
        "resources": _RESOURCES,
        "overhead": QUANTITIES,
        "nodeSelector": labels,
        "affinity": _AFFINITY,
        "tolerations": TOLERATIONS,
        "topologySpreadConstraints": list_of(_SPREAD),
        "volumes": list_of(_VOLUME),
        "hostNetwork": flag,
        "os": _NAMED,
        "priority": whole(),
        "schedulingGates": list_of(_NAMED),
        "resourceClaims": list_of(_NAMED),
        "schedulingGroup": fields({"podGroupName": text}, required=["podGroupName"], unread=""),
        "workloadRef": fields(
            dict.fromkeys(("name", "podGroup", "podGroupReplicaKey"), text), required=("name", "podGroup")
        ),
        **dict.fromkeys(("nodeName", "priorityClassName", "runtimeClassName", "schedulerName"), text),
    },
    required=["containers"],
    unread="""activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname hostnameOverride imagePullSecrets
        preemptionPolicy readinessGates restartPolicy securityContext serviceAccount serviceAccountName
        setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds""",
    elsewhere={
        **dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), "affinity"),
        **dict.fromkeys(("requests", "limits"), "a container's resources"),
        "replicas": "the workload's own spec",
    },
)
POD_TEMPLATE = fields(
    {"metadata": METADATA, "spec": POD_SPEC},
    required=["spec"],
    elsewhere=dict.fromkeys(PLACEMENT_FIELDS, "spec.template.spec") | {"labels": "spec.template.metadata"},
)
