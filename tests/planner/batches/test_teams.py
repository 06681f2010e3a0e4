from rabbet.planner.teams import launch_chunks, planned_first
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import pod
from tests.planner.builders import apart, near, planned, pool_state, term

HARD = tuple(pod(cpu=f"{100 + index}m", namespace="hard", labels={"app": "hard"}) for index in range(450))


def first(*pods, limits=None, slow=()):
    return planned_first(Snapshot((pool_state(limits=limits),), pending=pods), slow)


def test_a_small_team_goes_first_only_beside_a_hard_workload():
    web = pod(cpu="1")
    assert first(*HARD, web) == (web,)
    assert first(*HARD[:100], web) == ()


def test_many_small_teams_with_the_same_keys_are_the_hard_workload():
    tenants = [pod(namespace=f"t{index}", nodeSelector={"team": f"t{index}"}) for index in range(450)]
    web = pod(namespace="t0")
    assert first(*tenants, web) == (web,)


def test_what_a_slow_plan_left_pending_goes_last():
    stuck, web = pod(owner="stuck"), pod(owner="web")
    assert first(stuck, web, slow={stuck.workload}) == (web,)


def test_going_first_takes_no_limit_from_a_higher_priority():
    low = pod(priority=-1)
    assert first(*HARD, low) == (low,)
    assert first(*HARD, low, limits={"cpu": "100"}) == ()


def test_pods_that_affinity_ties_to_the_hard_workload_stay_with_it():
    web, follower = pod(), pod(affinity=near(term(app="hard", namespaces=["hard"])))
    assert first(*HARD, web, follower) == (web,)


def test_the_nodes_of_small_teams_are_launched_first():
    many = [pod(cpu="1", labels={"app": "web"}, affinity=apart(term())) for _ in range(4)]
    small = pod(cpu="1", namespace="small")
    nodes = sorted(planned([*many, small]).nodes, key=lambda node: small in node.pods)
    assert small in launch_chunks(nodes)[0][0].pods
