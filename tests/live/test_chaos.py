"""A short fault run. `make chaos` has the long one."""

import pytest

from testkit.driver import Cluster
from tests.chaos.run import options, run


@pytest.mark.parametrize("seed", [0, 7], ids=["registered", "unregistered"])
def test_no_rule_is_broken_under_faults(seed):
    with Cluster.start_temporary(options(seed)) as cluster:
        outcome = run(cluster, seed, 10)
    assert outcome.violations == [], f"seed {seed}, after:\n" + "\n".join(outcome.faults)
    assert outcome.instances > 0
