from collections import deque
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.simulation.provisioner import on_virtual_time
from provisioner.observer import store
from provisioner.observer.measurements import Measurements
from provisioner.observer.saved_nodes import saved_nodes
from provisioner.simulation.clock import Clock
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import Meta
from rabbet.api.requirements import Requirement, Requirements
from rabbet.kube.client import FencedError
from rabbet.kube.kinds import DISRUPTION_BUDGET, NODE_POOL, POD
from rabbet.state.observation import KEY, OBSERVATION_MAP
from testkit.manifests import pod_budget
from tests.builders import instance_type
from tests.provisioner.observer.rig import LARGE, SMALL, Rig


@pytest.fixture
def rig():
    rig = Rig()
    with on_virtual_time(rig, 0.001):
        yield rig


def test_it_starts_from_the_real_nodes_and_consolidates_only_its_own(rig):
    rig.node("roomy", LARGE)
    real = rig.pod("roomy")
    rig.start()
    assert rig.places() == ["roomy"]

    found = rig.run(450)
    assert (found.karpenter.cost_per_hour, found.rabbet.cost_per_hour) == (rig.price(LARGE), rig.price(SMALL))
    assert (found.karpenter.evictions, found.rabbet.evictions, found.observed_seconds) == (0, 1, 450)
    assert found.karpenter.cost == pytest.approx(rig.price(LARGE) / 8)
    assert rig.price(SMALL) / 8 < found.rabbet.cost < found.karpenter.cost
    assert rig.real.informers.pods.all() == [real]
    assert not any(claim.meta.is_deleting for claim in rig.real.informers.claims.all())


@pytest.mark.parametrize(("kind", "name"), [("ReplicaSet", None), ("StatefulSet", "web-0"), ("Job", None)])
@pytest.mark.parametrize("reason", [[DISRUPTION_REASON], []], ids=["disrupted", "interrupted"])
def test_a_pod_that_karpenter_moves_stays_put_in_the_forecast(rig, kind, name, reason):
    rig.node("old")
    pod = rig.pod("old", kind=kind, name=name)
    rig.start()
    (copy,) = rig.simulated.pods.all()
    rig.node("new")
    rig.evict(pod, *reason)
    rig.pod("new", kind=kind, name=name)
    rig.remove_node("old")

    found = rig.run(120)
    assert [(each.meta.uid, each.node_name) for each in rig.simulated.pods.all()] == [(copy.meta.uid, "old")]
    assert (found.karpenter.evictions, found.rabbet.evictions) == (len(reason), 0)


def test_an_evicted_pod_that_nothing_replaces_leaves_the_forecast_too(rig):
    rig.node("old")
    pod = rig.pod("old")
    rig.start()
    rig.evict(pod, DISRUPTION_REASON)
    assert (rig.run(120).rabbet.nodes, rig.places()) == (0, [])


def test_a_scale_down_is_ranked_once_by_where_the_copies_are(rig):
    for name in "ab":
        rig.node(name)
    protected = {"cpu": "100m", "annotations": {names.DO_NOT_DISRUPT: "true"}}
    pods = [rig.pod(name, **protected) for name in "aaabbbb"]
    rig.start()
    for pod in pods[:3]:
        rig.real.remove(POD, pod.meta.key)
        rig.run(1)
    rig.run(60)
    assert rig.places() == list("aaab")


def test_a_finished_job_frees_its_room_at_once(rig):
    rig.node("a")
    pod = rig.pod("a", kind="Job")
    rig.start()
    rig.real.put(POD, replace(pod, phase="Succeeded"))
    rig.run(1)
    assert rig.places() == []


@pytest.mark.parametrize(("needed", "evictions"), [(2, 0), (1, 2)])
def test_a_pod_disruption_budget_counts_the_copies(rig, needed, evictions):
    rig.node("roomy", LARGE)
    for _ in range(2):
        rig.pod("roomy", cpu="500m")
    manifest = pod_budget("web", minAvailable=needed)
    status = {"observedGeneration": 1, "expectedPods": 2, "desiredHealthy": needed, "disruptionsAllowed": 0}
    rig.real.create(
        DISRUPTION_BUDGET, manifest | {"metadata": {"name": "web", "namespace": "default"}, "status": status}
    )
    rig.start()
    ready = []
    rig.simulated.pods.listen(lambda *_: ready.append(sum(pod.is_ready for pod in rig.simulated.pods.all())))
    assert rig.run(450).rabbet.evictions == evictions
    assert min(ready) == needed


def test_a_running_pod_that_rabbet_cannot_place_is_no_saving(rig):
    rig.start()
    rig.node("special", LARGE)
    rig.pod("special", nodeSelector={"example.test/device": "yes"})
    found = rig.run(60)
    assert (found.unplaced_pods, found.rabbet.cost_per_hour, len(rig.simulated.claims)) == (1, rig.price(LARGE), 0)


def test_nodes_of_no_nodepool_take_pods_and_are_on_neither_bill(rig):
    rig.start()
    rig.node("fixed", is_managed=False)
    rig.pod("fixed")
    found = rig.run(60)
    assert (rig.places(), found.karpenter.cost, found.rabbet.cost) == (["fixed"], 0, 0)

    rig.remove_node("fixed")
    assert rig.run(60).rabbet.nodes == 1


def test_an_edit_of_the_nodepool_drifts_the_forecasts_nodes(rig):
    rig.node("old")
    rig.pod("old")
    rig.start()
    rig.run(30)
    edit = {"metadata": {"generation": 2}, "spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}}
    rig.real.patch(NODE_POOL, "default", edit)
    assert rig.run(120).rabbet.evictions == 1
    assert [node.meta.labels.get("revision") for node in rig.simulated.nodes.all()] == ["2"]


def test_neither_side_is_counted_while_the_cloud_cannot_be_read(rig):
    rig.node("a")
    rig.pod("a")
    rig.start()
    before = rig.run(10)
    rig.forecast.cloud_problem = "denied"
    found = rig.run(10)
    assert (found.problem, found.observed_seconds, found.karpenter) == ("denied", 10, before.karpenter)


class OneConfigMap:
    def __init__(self):
        self.fields = {}

    def patch(self, kind, key, patch):
        self.fields = {part: {k: v for k, v in values.items() if v is not None} for part, values in patch.items()}

    def get(self, kind, key):
        return OBSERVATION_MAP.decode(msgspec.json.encode({"metadata": {}, **self.fields}))


def test_a_restart_keeps_the_figures_and_the_forecasts_own_nodes(rig):
    rig.node("roomy", LARGE)
    rig.pod("roomy")
    rig.start()
    before, places, client = rig.run(450), rig.places(), OneConfigMap()
    store.save(client, "kube-system", before, saved_nodes(rig.simulated))

    rig.start(*store.load(client, "kube-system"))
    found = rig.run(450)
    assert rig.places() == places != ["roomy"]
    assert (found.since, found.observed_seconds, found.rabbet.evictions) == (before.since, 900, 1)
    assert found.rabbet.cost == pytest.approx(before.rabbet.cost + rig.price(SMALL) / 8)

    client.fields["binaryData"] = {"nodes.json.gz": "bm90IGd6aXA="}
    assert store.load(client, "kube-system") == (before, None)
    client.fields["data"][KEY] = '{"v": 2}'
    assert store.load(client, "kube-system") == (None, None)


def entries_kept(root):
    """In every collection that the provisioner's and the informers' own objects hold."""
    seen, left, total = set(), [root], 0
    while left:
        if id(item := left.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, dict | list | set | deque):
            total += len(item)
            left += item.values() if isinstance(item, dict) else item
        elif hasattr(item, "__self__"):
            left.append(item.__self__)
        elif type(item).__module__.startswith(("provisioner.", "rabbet.kube.informer", "rabbet.state")):
            left += getattr(item, "__dict__", {}).values() if not isinstance(item, Clock | Measurements) else ()
    return total


def test_what_is_kept_does_not_grow_with_the_pods_and_nodes_that_have_come_and_gone(rig):
    rig.start()
    kept = []
    for turn in range(4):
        rig.node(f"node-{turn}")
        pods = [rig.pod(f"node-{turn}", f"app-{turn}-{kind}", kind) for kind in ("ReplicaSet", "Job")]
        assert rig.run(60).rabbet.nodes
        rig.evict(pods[0], DISRUPTION_REASON)
        rig.real.remove(POD, pods[1].meta.key)
        rig.remove_node(f"node-{turn}")
        assert not rig.run(200).rabbet.nodes
        kept.append(entries_kept(rig.forecast))
    assert kept[-1] == kept[1]


def test_the_clock_forgets_calls_that_were_dropped_long_before_they_were_due():
    clock = Clock()
    for key in range(10_000):
        clock.once(timedelta(days=30).total_seconds(), print, key)
        clock.cancel(print, key)
    assert len(clock) < 200


def test_no_write_gets_past_the_simulated_api_server(rig):
    with pytest.raises(FencedError):
        rig.real.request("DELETE", "/api/v1/nodes/a")


def test_spot_launches_cost_what_karpenters_have_over_the_cheapest_allowed():
    types = [instance_type(name, 2, 8, 1, spot=price) for name, price in (("a", 0.2), ("b", 0.3), ("c", 0.1))]
    claim = NodeClaim(Meta(), requirements=Requirements([Requirement.one_of(names.INSTANCE_TYPE, ["a", "b"])]))
    measurements = Measurements()
    for price in (0.2, 0.3):
        measurements.note_spot_launch(claim, price, types)
    assert measurements.spot_premium == pytest.approx(1.25)
