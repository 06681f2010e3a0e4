from datetime import timedelta

import pytest

from provisioner.disruption.start import start_commands
from rabbet.disruption.command import Method
from rabbet.disruption.simulation.reschedule import Rescheduler


@pytest.mark.parametrize(("launches", "seconds"), [(False, 10), (True, 60)])
def test_a_node_whose_pod_lost_its_place_to_a_new_pod_is_soon_tried_again(rig, launches, seconds):
    rig.add_node("old")
    rig.add_pod("web", "old")
    if not launches:
        rig.add_node("other")
    inputs = rig.history.inputs(rig.context.snapshot())
    command = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, [inputs.candidates["old"].host], {}, launches)
    start_commands(rig.context, [command], inputs, rig.history)
    (destination,) = rig.join_launched() or ["other"]
    rig.now += timedelta(seconds=2)
    rig.add_pod("rival", destination)
    rig.step()
    assert rig.history.current().claims["old"].until == rig.now + timedelta(seconds=seconds)
