"""No move evicts a pod over and over."""

from rabbet.disruption.blockers import recorded_blockers

ANYWHERE = {"spec": {"tolerations": [{"operator": "Exists"}]}}
EVICTIONS = "POST .*/eviction"


def evict_and_return(rig, edit, replicas=1):
    """The first pod of a drifted node is evicted, and its successor arrives on the same node."""
    rig.add_node("old")
    for index in range(replicas):
        rig.add_pod(f"web-{index}", "old", app="web", cpu="500m")
        rig.api.edit("pods", f"default/web-{index}", edit)
    rig.drift("old")
    rig.choose()
    rig.join_launched()
    rig.step()
    assert rig.api.count(EVICTIONS) == replicas
    for index in range(replicas):
        rig.add_pod(f"back-{index}", "old", app="web", cpu="500m")
        rig.api.edit("pods", f"default/back-{index}", edit)


def test_a_pod_that_gets_past_the_taint_causes_a_rollback_and_keeps_the_node_even_after_a_restart(rig):
    evict_and_return(rig, {})
    rig.restart()
    rig.step(20)
    assert rig.tainted() == []
    assert "default/back-0 came back" in rig.told("DisruptionBackedOut")[0]

    rig.restart()
    rig.step(7200, every=7200)
    rig.choose()
    assert [each.code for each in recorded_blockers(rig.claim("old")).blockers] == ["pod-returned"]
    assert rig.api.count(EVICTIONS) == 1

    rig.api.edit("pods", "default/back-0", {"status": {"phase": "Succeeded"}})
    rig.choose()
    assert rig.tainted() == ["old"]


def test_a_tolerating_pod_that_comes_back_is_evicted_only_once_and_the_node_still_goes(rig):
    evict_and_return(rig, ANYWHERE)
    rig.step(20)
    assert (rig.api.count(EVICTIONS), rig.claim("old").meta.is_deleting) == (1, True)


def test_tolerating_pods_that_come_back_keep_the_node_while_their_budget_cannot_spare_them_all(rig):
    evict_and_return(rig, ANYWHERE, replicas=2)
    rig.allow_evictions("web", 1)
    rig.step(7200, every=600)
    rig.choose()
    assert (rig.api.count(EVICTIONS), rig.claim("old").meta.is_deleting, rig.tainted()) == (2, False, [])


def test_a_disruption_whose_pod_never_finds_a_node_is_not_tried_for_ever(rig):
    rig.add_node("old")
    rig.add_pod("web-0", "old", app="web")
    rig.drift("old")
    for attempt in range(1, 6):
        rig.choose()
        rig.join_launched()
        rig.step()
        if rig.api.count(EVICTIONS) < attempt:
            break
        rig.api.edit("pods", f"default/web-{attempt - 1}", {"status": {"phase": "Succeeded"}})
        rig.add_pod(f"web-{attempt}", app="web")
        rig.step(1800, every=600)
        rig.api.edit("pods", f"default/web-{attempt}", {"spec": {"nodeName": "old"}, "status": {"phase": "Running"}})
    assert rig.api.count(EVICTIONS) == 3
    assert [each.code for each in recorded_blockers(rig.claim("old")).blockers] == ["pod-returned"]


def test_a_tolerating_pod_that_arrives_before_the_drain_begins_is_evicted_like_the_others(rig):
    rig.add_node("old")
    rig.add_pod("web", "old", cpu="500m")
    rig.drift("old")
    rig.choose()
    rig.step(30)
    rig.add_pod("newcomer", "old", cpu="500m")
    rig.api.edit("pods", "default/newcomer", ANYWHERE)
    rig.join_launched()
    rig.step()
    assert not rig.pod("newcomer").is_active
