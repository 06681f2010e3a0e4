import json

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from rabbet.api import names
from rabbet.api.core.default_spread import decode_selecting
from rabbet.api.core.pod import decode_pod
from rabbet.api.requirements import Requirements
from rabbet.cli.main import app
from rabbet.kube import kinds
from rabbet.kube.informer import Informer
from rabbet.schema.scheduler_config import default_spreads
from rabbet.state.default_spread import DefaultSpreadKeeper
from testkit.driver import deployment, pod
from testkit.manifests import node_pool

BY_ZONE = {"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


def config(*constraints):
    return json.dumps({"podTopologySpread": {"defaultConstraints": constraints}})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("/etc/scheduler.yaml", "give the document itself"),
        ("podTopologySpread: [", "give the document itself"),
        ("profiles: []", "unknown field `profiles`"),
        (config(BY_ZONE | {"maxSkew": 0}), "maxSkew"),
        (config(BY_ZONE | {"whenUnsatisfiable": "Never"}), "whenUnsatisfiable"),
        (config(BY_ZONE | {"topologyKey": "a b"}), "not a label key"),
        (config(BY_ZONE | {"labelSelector": {}}), "labelSelector is not allowed"),
        (config(BY_ZONE | {"matchLabelKeys": ["a"]}), "matchLabelKeys is not allowed"),
        (config(BY_ZONE, BY_ZONE | {"maxSkew": 2}), r"\[1\] repeats"),
    ],
)
def test_a_bad_document_is_refused_by_name(text, says):
    with pytest.raises(ValueError, match=f"SCHEDULER_CONFIG: .*{says}"):
        default_spreads(text)


def test_pods_follow_their_services_and_controller_unless_they_spread_themselves():
    informers, versions = {}, iter(range(1, 100))
    pods = Informer(None, kinds.POD)
    keeper = DefaultSpreadKeeper(
        default_spreads(config(BY_ZONE)), pods, lambda kind: informers.setdefault(kind.name, Informer(None, kind))
    )

    def put(informer, item):
        informer.record(replace(item, meta=replace(item.meta, resource_version=str(next(versions)))))
        keeper.catch_up()

    def select(kind, name, selector, namespace="default"):
        written = {"metadata": {"name": name, "namespace": namespace}, "spec": {"selector": selector}}
        put(informers[kind], decode_selecting(kind, json.dumps(written).encode()))

    def selectors(name):
        return [each.selector for each in pods.get(f"default/{name}").constraints.spreads]

    labels = {"app": "web", "tier": "front", "hash": "1"}
    owned, own = pod("owned", labels), pod("own", labels, topologySpreadConstraints=[BY_ZONE])
    owned["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-1", "controller": True}]
    for each in (owned, own, pod("bare", labels)):
        put(pods, decode_pod(json.dumps(each).encode()))
    select("ReplicaSet", "web-1", {"matchLabels": {"hash": "1"}})
    select("Service", "elsewhere", {"app": "web"}, "other")
    select("Service", "external", None)
    assert (selectors("owned"), selectors("bare")) == ([Requirements.of_labels({"hash": "1"})], [])

    select("Service", "web", {"app": "web", "tier": "front"})
    assert (selectors("owned"), selectors("own")) == ([Requirements.of_labels(labels)], [None])
    assert len(selectors("bare")) == 1
    select("Service", "web", {"app": "web", "tier": "back"})
    assert selectors("bare") == []


@pytest.mark.parametrize(("text", "zones"), [("", 1), (config(BY_ZONE), 3)])
def test_plan_spreads_a_deployment_by_the_setting(tmp_path, text, zones):
    (path := tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, (node_pool(), deployment("web", 3)))))
    result = CliRunner().invoke(app, ["plan", "-f", str(path), "-o", "json"], env={"SCHEDULER_CONFIG": text})
    assert len({node["zone"] for node in json.loads(result.stdout)["nodes"]}) == zones
