import threading
from types import SimpleNamespace

import pytest

from rabbet.admission.review import Verdict, review_class, review_pool
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.kube.client import ApiError
from testkit.manifest_builders import node_class, pool
from webhook import lookups

RELABELLED = pool({"spec.template.metadata.labels": {"a": "b"}})


def cluster(open):
    return lookups.ClusterLookups(AwsCloud(), SimpleNamespace(open=open))


def unreachable(*_, **__):
    raise ApiError(0, "Unreachable", "no answer")


@pytest.mark.parametrize(
    "open",
    [
        unreachable,
        lambda *_, **__: SimpleNamespace(status=403, data=b"{}"),
        lambda *_, **__: SimpleNamespace(status=200, data=b"<html>"),
    ],
    ids=["unreachable", "forbidden", "garbled"],
)
def test_a_failed_look_up_only_costs_its_warning(open):
    assert review_pool(AwsCloud(), RELABELLED, pool(), cluster(open)) == Verdict()
    assert review_class(AwsCloud(), node_class({"spec.tags": {"a": "b"}}), node_class(), cluster(open)) == Verdict()


def test_a_list_that_never_ends_is_given_up(monkeypatch):
    monkeypatch.setattr(lookups, "LIMIT_SECONDS", 0.05)
    released = threading.Event()
    verdict = review_class(
        AwsCloud(), node_class({"spec.tags": {"a": "b"}}), node_class(), cluster(lambda *_, **__: released.wait())
    )
    released.set()
    assert verdict == Verdict()


def test_claims_are_not_listed_for_an_edit_that_replaces_nothing():
    asked = []
    surroundings = cluster(lambda _, path, *rest, **__: asked.append(path))
    assert review_class(AwsCloud(), node_class({"spec.ipPrefixCount": 1}), node_class(), surroundings) == Verdict()
    assert asked == []
