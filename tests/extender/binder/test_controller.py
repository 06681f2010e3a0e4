import pytest
from msgspec.structs import replace

from extender.binder import controller
from extender.binding import BindResult, bind
from extender.cache import sync
from rabbet.api import names
from rabbet.kube.client import ApiError
from tests.builders import pod, replicas
from tests.extender.binder.test_rounds import beside, waiting_for
from tests.extender.rig import deleting, on

WEB = pod("web")


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(controller, "_TICK_SECONDS", 0)
    monkeypatch.setattr(controller, "_ROUND_SECONDS", 600)
    monkeypatch.setattr(controller, "_RETRY_SECONDS", 600)


@pytest.mark.parametrize(
    ("status", "stored", "result"),
    [
        (201, WEB, BindResult.BOUND),
        (404, None, BindResult.GONE),
        (409, on("new", WEB), BindResult.BOUND),
        (409, on("other", WEB), BindResult.ELSEWHERE),
        (409, on("new", replace(WEB, meta=replace(WEB.meta, uid="namesake"))), BindResult.GONE),
        (409, deleting(WEB), BindResult.GONE),
        (409, None, BindResult.GONE),
        (409, replace(WEB, is_gated=True), BindResult.REFUSED),
        (403, WEB, BindResult.REFUSED),
        (504, WEB, BindResult.UNKNOWN),
        (ApiError(0, "Unreachable", "no answer"), WEB, BindResult.UNKNOWN),
    ],
)
def test_each_answer_to_a_binding_is_understood(rig, status, stored, result):
    rig.client.answers["web"], rig.client.stored["default/web"] = status, stored
    assert bind(rig.client, WEB.meta, "new", "binder").result is result


def test_a_bind_counts_before_the_watch_shows_it(rig):
    first, second = replicas(2)
    waiting_for(rig, "new", [first])
    rig.put(second)
    rig.binder.run_round()
    rig.binder.run_round()
    assert rig.client.bindings == [(first.meta.name, "new")]
    assert rig.events.normal.call_args.args[2] == "Scheduled"


@pytest.mark.parametrize("status", [403, 404])
def test_the_capacity_of_a_pod_that_cannot_be_bound_goes_to_the_next(rig, status):
    first, second = replicas(2)
    waiting_for(rig, "new", [first])
    rig.put(second)
    rig.client.answers[first.meta.name] = status
    for _ in range(3):
        rig.binder.run_round()
    assert rig.client.bindings == [(first.meta.name, "new"), (second.meta.name, "new")]


def test_an_unanswered_bind_keeps_its_capacity_and_is_sent_again(rig):
    first, second = replicas(2)
    waiting_for(rig, "new", [first])
    rig.put(second)
    rig.client.answers[first.meta.name] = 504
    rig.binder.run_round()
    rig.client.answers.clear()
    rig.binder.run_round()
    rig.binder.run_round()
    assert rig.client.bindings == [(first.meta.name, "new")] * 2


def test_a_bind_that_is_never_answered_is_given_up_even_without_the_lease(rig, monkeypatch):
    waiting_for(rig, "new", [WEB])
    rig.client.answers["web"] = 500
    rig.binder.run_round()
    assert rig.cache.is_being_bound(WEB)
    rig.election.is_leading = False
    monkeypatch.setattr(controller, "_ANSWER_SECONDS", 0)
    rig.binder.run_round()
    assert not rig.cache.is_being_bound(WEB)


@pytest.mark.parametrize("status", [404, 504])
def test_a_follower_is_not_bound_unless_its_leader_surely_was(rig, status):
    waiting_for(rig, "new", [pod("follower", affinity=beside("db")), pod("leader", labels={"app": "db"})])
    rig.client.answers["leader"] = status
    rig.binder.run_round()
    rig.binder.run_round()
    assert set(rig.client.bindings) == {("leader", "new")}


def test_nothing_is_bound_without_the_lease_or_on_a_stale_cache(rig):
    waiting_for(rig, "new", [WEB])
    rig.election.is_leading = False
    rig.binder.run_round()
    rig.election.is_leading = True
    rig.informers.pods.relist()
    rig.binder.run_round()
    assert rig.client.bindings == []


def test_a_watch_that_does_not_show_our_binds_counts_as_stale(rig, monkeypatch):
    waiting_for(rig, "new", [WEB])
    rig.binder.run_round()
    monkeypatch.setattr(sync, "_LONGEST_LAG_SECONDS", 0)
    assert not rig.cache.is_fresh
    rig.put(on("new", WEB))
    rig.cache.tidy()
    assert rig.cache.is_fresh


def test_a_hold_released_behind_the_watchs_back_stops_the_binds(rig):
    node = waiting_for(rig, "new", [WEB])
    rig.client.stored["new"] = replace(node, is_cordoned=False, meta=replace(node.meta, resource_version="999"))
    rig.binder.run_round()
    assert rig.client.bindings == []
    assert not rig.cache.is_being_bound(WEB)


def test_a_pod_is_not_bound_once_the_scheduler_has_used_up_the_skew_of_its_zone(rig):
    spread = {"topologyKey": names.ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "even"}}}
    ours, theirs = (pod(name, labels={"app": "even"}, topologySpreadConstraints=[spread]) for name in "ab")
    rig.put(ours, theirs)
    rig.reserve("held", [ours])
    for name, zone in (("held", "a"), ("open", "a"), ("far", "b")):
        rig.join(name, held=name == "held", labels={names.ZONE: zone})
    assert [name for each, name in rig.ready() if each.meta.name == "a"] == ["held"]
    read = rig.client.get

    def read_while_the_scheduler_binds(kind, key):
        rig.put(on("open", theirs))
        return read(kind, key)

    rig.binder._client.get = read_while_the_scheduler_binds
    rig.binder.run_round()
    assert ("a", "held") not in rig.client.bindings
