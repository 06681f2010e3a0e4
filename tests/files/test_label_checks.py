import json

import pytest

from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.by_kind import Manifests
from rabbet.files.documents import read_text
from rabbet.files.errors import InputError

LONG_KEY = "a" * 254 + "/team"


def checked(kind, metadata=(), **spec):
    body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", **dict(metadata)}, "spec": spec}
    spec |= {"containers": [{"name": "c"}]} if kind == "Pod" else {}
    return Manifests(AwsCloud().class_kind.class_type, read_text(json.dumps(body)).documents).checked(kind)[0]


def node_affinity(key):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "Exists"}]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


@pytest.mark.parametrize(
    ("kind", "parts", "says"),
    [
        ("Pod", {"metadata": {"labels": {LONG_KEY: "x"}}}, "metadata.labels.a+/team: is not a label key"),
        ("Pod", {"metadata": {"labels": {"a": "x y"}}}, "metadata.labels.a: is not a label value"),
        ("Pod", {"metadata": {"annotations": {"a b": ""}}}, "metadata.annotations.a b: is not an annotation key"),
        ("Pod", {"nodeSelector": {"a": "x" * 64}}, "nodeSelector.a: is not a label value"),
        ("Pod", {"affinity": node_affinity(LONG_KEY)}, "key: is not a label key"),
        ("Pod", {"tolerations": [{"key": LONG_KEY}]}, "key: is not a label key"),
        ("Pod", {"tolerations": [{"key": "a", "value": "x,y"}]}, "value: is not a label value"),
        ("Node", {"taints": [{"key": "a=b", "effect": "NoSchedule"}]}, "key: is not a label key"),
        ("Node", {"taints": [{"key": "a", "value": "-", "effect": "NoSchedule"}]}, "value: is not a label value"),
    ],
)
def test_a_key_or_value_that_the_api_server_would_refuse_is_not_planned_for(kind, parts, says):
    with pytest.raises(InputError, match=says):
        checked(kind, **parts)


def test_what_the_api_server_takes_is_read_and_so_is_a_variable_that_is_not_set():
    metadata = {"labels": {"version": "${TAG}", "empty": ""}, "annotations": {"Example.com/Note": "any text"}}
    pod = checked("Pod", metadata, tolerations=[{"key": "", "operator": "Exists"}])
    assert metadata.items() <= pod.body["metadata"].items()
