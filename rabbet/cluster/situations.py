"""Builds the inputs of disruption. The provisioner and the command line both use it, so that their answers agree."""

from collections.abc import Mapping
from datetime import datetime

from rabbet.cluster.objects import Objects
from rabbet.kube.kinds import Kind
from rabbet.planner.disruption.history import History
from rabbet.planner.disruption.policy import Policy
from rabbet.planner.disruption.situation import Situation
from rabbet.planner.disruption.surge import decode_deployment
from rabbet.planner.snapshot import Snapshot

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", decode_deployment)


def build_situation(
    objects: Objects,
    snapshot: Snapshot,
    *,
    history: History,
    policy: Policy,
    pod_events: Mapping[str, datetime],
    now: datetime,
) -> Situation:
    """Nothing has a default, so that a caller cannot leave an input out."""
    return Situation(
        snapshot=snapshot,
        now=now,
        pod_budgets=objects.budgets,
        deployments=objects.deployments,
        history=history,
        pod_events=pod_events,
        policy=policy,
    )
