from datetime import timedelta

from rabbet.api.karpenter.nodeclaim import Attempt, NodeClaim
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.meta import Meta
from rabbet.nodeclaim.launch_order import admitted, tokens_of_small_plans, varied_plans
from tests.builders import NOW


def claims(plan, count, *, has_token=False):
    reservation = PodReservation.of(plan, (), NOW, NOW)
    return [
        NodeClaim(
            Meta(f"{plan}-{index}", labels={"team": f"t{index}"}),
            reservation=reservation,
            attempt=Attempt(f"{plan}-{index}", NOW) if has_token else None,
        )
        for index in range(count)
    ]


def test_the_calls_of_a_small_plan_go_first():
    assert tokens_of_small_plans(claims("large", 9, has_token=True) + claims("web", 1, has_token=True)) == {"web-0"}


def test_a_varied_plan_launches_a_few_at_a_time_to_its_end_and_holds_up_no_other():
    sent, due, web = claims("hard", 4, has_token=True), claims("hard", 40), claims("web", 10)
    varied = varied_plans([*sent, *due, *web], ())
    assert varied == varied_plans(due[:3], varied) == {"hard team"}
    batches = [[each] for each in (*due, *web)]
    assert admitted(batches, sent, varied, NOW) == batches[40:] + batches[:2]
    assert admitted(batches, sent, varied, NOW + timedelta(minutes=2)) == batches[40:] + batches[:6]
