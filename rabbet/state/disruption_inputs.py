"""Builds the inputs of disruption. The provisioner and the command line both use it, so that their answers agree."""

from collections.abc import Mapping
from datetime import datetime

from rabbet.disruption.history import History
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.policy import Policy
from rabbet.disruption.surge import decode_deployment
from rabbet.kube.kinds import Kind
from rabbet.planner.buffers import pods_of, with_buffers_placed
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.objects import Objects

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", decode_deployment)


def build_inputs(
    objects: Objects,
    snapshot: Snapshot,
    *,
    history: History,
    policy: Policy,
    pod_events: Mapping[str, datetime],
    now: datetime,
) -> DisruptionInputs:
    """The inputs of one pass. Nothing has a default, so that a caller cannot leave an input out."""
    return DisruptionInputs(
        snapshot=with_buffers_placed(snapshot, pods_of(objects.buffers), policy.options),
        now=now,
        pod_budgets=objects.budgets,
        deployments=objects.deployments,
        history=history,
        pod_events=pod_events,
        policy=policy,
    )
