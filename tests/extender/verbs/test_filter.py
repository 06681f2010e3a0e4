from msgspec.structs import replace

from extender.verbs import filter
from tests.builders import daemon_set, pod, replicas
from tests.extender.rig import SECOND, Rig, deleting, on


def planned(rig, count=1, **keywords):
    pods = replicas(count, cpu="3")
    rig.put(*pods)
    rig.reserve("new", pods[:1], **keywords)
    rig.join("old")
    return pods


def test_a_planned_pod_waits_for_its_node_during_the_window(rig):
    [web] = planned(rig, age=58)
    assert rig.allowed(web, "old") == []


def test_no_pod_waits_while_rabbet_stands_by(rig):
    [web] = planned(rig)
    rig.is_standing_by = True
    assert rig.allowed(web, "old") == ["old"]


def test_after_the_window_it_starts_wherever_it_can(rig):
    [web] = planned(rig, age=61)
    assert rig.allowed(web, "old") == ["old"]


def test_it_goes_to_its_node_once_that_is_open_however_long_it_booted(rig):
    [web] = planned(rig, age=300)
    rig.join("new")
    assert rig.allowed(web, "old", "new") == ["new"]


def test_a_window_of_zero_turns_steering_off():
    rig = Rig(0 * SECOND)
    [web] = planned(rig)
    assert rig.allowed(web, "old") == ["old"]
    rig.join("new")
    assert rig.allowed(web, "old", "new") == ["old", "new"]


def test_replicas_beyond_the_reservation_do_not_wait(rig):
    first, second = planned(rig, 2)
    assert rig.allowed(second, "old") == ["old"]
    assert rig.allowed(first, "old") == []
    unseen = replace(pod(owner="web", cpu="3"), is_unschedulable=False)
    assert rig.allowed(unseen, "old") == ["old"]


def test_a_pod_larger_than_its_reservation_does_not_wait(rig):
    rig.reserve("new", replicas(1, cpu="1"))
    assert rig.allowed(pod(owner="web", cpu="2"), "old") == ["old"]


def test_a_pod_does_not_wait_for_a_node_that_turned_out_too_small(rig):
    [web] = planned(rig)
    rig.join("new", held=True, cpu="2")
    assert rig.allowed(web, "old") == ["old"]


def test_two_replicas_are_not_sent_to_one_place_while_the_watch_lags(rig):
    first, second = replicas(2)
    for name in "ab":
        rig.reserve(name, [first])
        rig.join(name)
    assert rig.allowed(first, "a", "b") == rig.allowed(first, "a", "b") == ["a"]
    assert rig.allowed(second, "a", "b") == ["b"]


def test_a_pod_is_retried_on_other_samples_but_not_for_ever(rig):
    [web] = planned(rig)
    rig.join("new")
    sample = [f"node-{index}" for index in range(100)]
    for _ in range(8):
        assert rig.allowed(web, *sample) == []
        assert len(rig.filter_verb.take_due()) == 1
    assert rig.allowed(web, *sample) == sample


def test_a_refused_pod_is_requeued_once_when_its_reservation_ends(rig):
    [web] = planned(rig)
    assert rig.allowed(web, "old") == []
    assert rig.filter_verb.take_due() == []
    rig.reserve("new", [web], age=20, seconds=10)
    assert [each.meta.name for each in rig.filter_verb.take_due()] == [web.meta.name]
    assert rig.filter_verb.take_due() == []


def test_reserved_capacity_is_kept_from_rivals_but_not_the_rest(rig):
    planned(rig)
    rig.join("new")
    assert rig.allowed(pod(cpu="2"), "old", "new") == ["old"]
    small = pod(cpu="600m")
    assert rig.allowed(small, "old", "new") == ["old", "new"]
    # The first may be on its way there.
    assert rig.allowed(pod(cpu="600m"), "old", "new") == ["old"]
    rig.put(on("old", small))
    assert rig.allowed(pod(cpu="600m"), "old", "new") == ["old", "new"]


def test_the_free_capacity_follows_the_node_and_its_daemon_sets(rig):
    planned(rig)
    rig.join("new")
    rival = pod(cpu="600m")
    assert rig.allowed(rival, "new") == ["new"]
    rig.put(agent := daemon_set(cpu="500m"))
    assert rig.allowed(rival, "new") == []
    rig.delete(agent)
    assert rig.allowed(rival, "new") == ["new"]
    rig.put(pod(cpu="500m", nodeName="new"))
    assert rig.allowed(rival, "new") == []


def test_capacity_is_not_kept_from_daemons_or_more_important_pods(rig):
    planned(rig)
    rig.join("new")
    assert rig.allowed(pod(cpu="2", owner="DaemonSet/agent"), "new") == ["new"]
    assert rig.allowed(pod(cpu="2", priority=1), "new") == ["new"]


def test_capacity_is_kept_for_a_pod_on_a_leaving_node_but_not_for_one_that_stays(rig):
    [web] = planned(rig)
    rig.join("new")
    rig.put(on("old", web))
    assert rig.allowed(pod(cpu="2"), "new") == ["new"]
    rig.put(deleting(rig.join("old")))
    assert rig.allowed(pod(cpu="2"), "new") == []


def test_a_stale_cache_has_no_opinion(rig):
    [web] = planned(rig)
    rig.informers.claims.relist()
    assert rig.allowed(web, "old") == ["old"]
    assert not rig.filter_verb.forbids_preemption(web)


def test_our_refusal_forbids_preemption_even_if_another_replica_made_it(rig):
    [web] = planned(rig)
    assert rig.filter_verb.forbids_preemption(web)


def test_a_planned_pod_that_fits_nowhere_may_preempt(rig, monkeypatch):
    [web] = planned(rig)
    assert rig.allowed(web, "old") == []
    rig.put(pod(cpu="2", nodeName="old"))
    assert rig.filter_verb.forbids_preemption(web)
    monkeypatch.setattr(filter, "_ATTEMPT_SECONDS", 0)
    assert not rig.filter_verb.forbids_preemption(web)
