import json
from pathlib import Path

import pytest

from rabbet.api import names
from rabbet.api.core.pod import decode_pod
from rabbet.api.core.pod_kinds import KINDS, may_bind
from tests.builders import pod, pod_spec

DOCS = Path(__file__).parents[3] / "docs/concepts/pods.md"


def requiring(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def named(*values, operator="In"):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": values}]}


def rows_of(subject):
    return [kind.name for kind in KINDS if kind.matches(subject)]


def test_the_docs_show_the_table_that_the_code_reads():
    table = DOCS.read_text().partition("|---|---|---|---|---|\n")[2].partition("\n\n")[0]
    assert table.splitlines() == [
        f"| {kind.name} | {'Yes' if kind.launch else 'No'} | {kind.bind} | {kind.move} | {kind.keep} |"
        for kind in KINDS
    ]


@pytest.mark.parametrize(
    ("spec", "is_pinned"),
    [
        ({"nodeSelector": {names.HOSTNAME: "a"}}, True),
        ({"affinity": requiring(named("a"))}, True),
        ({"affinity": requiring(named("a"), named("a"))}, True),
        ({"affinity": requiring(named("a"), named("b"))}, False),
        ({"affinity": requiring(named("a", operator="NotIn"))}, False),
        ({"affinity": requiring(named("a"), {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]})}, False),
        ({"nodeSelector": {names.ZONE: "a"}}, False),
    ],
)
def test_a_pod_is_pinned_only_if_every_term_allows_the_same_one_node(spec, is_pinned):
    assert ("Pinned to a node" in rows_of(pod(**spec))) == is_pinned


@pytest.mark.parametrize(
    ("manager", "fields", "expected"),
    [
        ("kube-controller-manager", {"f:nodeName": {}}, ["`nodeName` in its template"]),
        ("kube-controller-manager", {"f:containers": {}}, []),
        ("before-first-apply", {"f:nodeName": {}}, []),
    ],
)
def test_a_node_name_from_the_template_is_told_from_one_that_a_scheduler_set(manager, fields, expected):
    metadata = {
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": True}],
        "managedFields": [{"manager": manager, "fieldsV1": {"f:spec": fields}}, {"fieldsV1": {"f:status": {}}}],
    }
    assert rows_of(decode_pod(json.dumps({"metadata": metadata, "spec": pod_spec(nodeName="a")}).encode())) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, True),
        ({"tolerations": [{"operator": "Exists"}]}, True),
        ({"schedulerName": "listed"}, True),
        ({"schedulerName": "volcano"}, False),
        ({"workloadRef": {"name": "training", "podGroup": "workers"}}, False),
        ({"schedulingGroup": {"podGroupName": "workers"}}, False),
        ({"resourceClaims": [{"name": "gpu"}]}, False),
    ],
)
def test_pods_that_only_their_scheduler_can_place_are_not_bound(spec, expected):
    assert may_bind(pod(**spec), {"default-scheduler", "listed"}) == expected
