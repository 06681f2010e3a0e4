from datetime import timedelta

from rabbet.disruption.gate_health import GateHealth
from tests.builders import NOW


def test_steering_pauses_when_half_the_pods_miss_and_is_tried_again_ever_later():
    health, now = GateHealth(), NOW
    assert "webhook" in health.problem(now)
    health.is_webhook_answering = True
    for is_as_planned in [True, True, False] * 20:
        health.record_landing(is_as_planned, now)
    assert not health.problem(now)
    for minutes in (5, 10):
        for _ in range(10):
            health.record_landing(False, now)
        now += timedelta(minutes=minutes)
        assert "did not land" in health.problem(now - timedelta(seconds=1))
        assert not health.problem(now)
