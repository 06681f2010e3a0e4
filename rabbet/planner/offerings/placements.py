"""Which of a NodePool's placements a plan considers, such as dedicated tenancy or one partition of a placement group.

A placement's label either replaces one of the instance type's, and is then only for those who rule that one out, or
is one that the cloud would otherwise choose after the launch, and is then decided here if anyone cares.
"""

from collections.abc import Collection

from rabbet.api.karpenter.instance_type import Placement
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.requirements import Requirements
from rabbet.planner.offerings.catalog import Catalog


def rules_out_usual(requirements: Requirements, key: str, catalog: Catalog) -> bool:
    return not requirements.get(key).allows(catalog.usual_labels[key])


def placement_choices(
    catalog: Catalog, pool: NodePool, selectors: Collection[Requirements], topology_keys: Collection[str]
) -> list[Placement]:
    """`selectors` are what pods and DaemonSets ask of nodes."""
    choices, own = catalog.placements, pool.requirements & Requirements.of_labels(pool.labels)
    for key, usual in catalog.usual_labels.items():
        asking = [each for each in (own, *selectors) if key in each]
        if usual is None:
            is_decided = bool(asking) or key in topology_keys
            choices = [each for each in choices if (key in dict(each)) == is_decided]
        elif not any(rules_out_usual(each, key, catalog) for each in asking):
            choices = [each for each in choices if key not in dict(each)]
    allowed = [each for each in choices if all(own.get(key).allows(value) for key, value in each)]
    # A NodePool with no offering at all still has its part of the table, from which its refusals are worded.
    return allowed or choices[:1] or [()]
