from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from rabbet.admission.impact import pool_impact
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from rabbet.api.requirements import Requirements
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.api.hash import hashed_class
from tests.builders import pool

DAY = timedelta(days=1)


@pytest.mark.parametrize(("days", "replaced"), [(2, "2 of 4"), (7, "1 of 4"), (20, None), (60, None)])
def test_a_shorter_graceful_expiry_counts_the_nodes_that_it_brings_due(days, replaced):
    labels, now = {names.NODE_POOL: "default"}, datetime.now(UTC)
    claims = [NodeClaim(Meta(f"n{age}", labels=labels, created_at=now - age * DAY)) for age in (1, 5, 10, 40)]
    before, after = (pool(is_v1beta1=True, expire_after=each * DAY) for each in (30, days))
    found = pool_impact(before, after, hashed_class(Meta("default"), ClassSpec()), lambda: claims)
    told = f"this edit will replace {replaced} nodes: the new expireAfter has passed"
    assert [each.message for each in found] == ([told] if replaced else [])


def test_nodes_that_drift_and_nodes_that_fall_due_are_counted_together():
    born = datetime.now(UTC) - 10 * DAY
    metas = (Meta(zone, labels={names.NODE_POOL: "default", names.ZONE: zone}, created_at=born) for zone in "abc")
    before = pool(is_v1beta1=True, expire_after=30 * DAY)
    after = replace(before, expire_after=2 * DAY, requirements=Requirements.of_labels({names.ZONE: "b"}))
    (found,) = pool_impact(
        before, after, hashed_class(Meta("default"), ClassSpec()), lambda: list(map(NodeClaim, metas))
    )
    assert "replace 3 of 3 nodes" in found.message
