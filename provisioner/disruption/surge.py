"""Sets pods aside for a surge, and puts back any that no disruption is waiting for."""

from collections.abc import Collection, Sequence

from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.writes import retry_on_conflict
from provisioner.runtime.context import EVERYTHING, Context, now
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.disruption.execution.waves import SurgeOutcomes
from rabbet.disruption.surge import Outcome, Surging, outcome, restore_patch, set_aside_patch, surging
from rabbet.kube.client import ApiError, NotFoundError
from rabbet.kube.kinds import POD


class Surges:
    """Starts and ends the surges of pods that are being drained."""

    def __init__(self, context: Context, history: HistoryStore) -> None:
        self._context = context
        self._history = history
        self._set_aside = context.informers.pods.index(
            lambda pod: EVERYTHING if names.SURGING in pod.meta.annotations else ""
        )

    def begin(self, pods: Sequence[Pod]) -> None:
        context, history = self._context, self._history
        timeout = (now() + context.settings.surge_timeout).replace(microsecond=0)
        # Counted before the first is set aside, since each must wait for all the successors.
        siblings = {pod.workload: history.pods_by_workload.get(pod.workload) for pod in pods}
        for pod in pods:
            if deployment := history.deployments.get(pod.workload):
                deadline = timeout + deployment.min_ready
                self._patch(pod, set_aside_patch(pod, deployment, siblings[pod.workload], deadline))
                context.events.normal(POD, pod.meta, "Surging", "it keeps running until a new pod is available")

    def outcomes(self, pods: Sequence[Pod]) -> SurgeOutcomes:
        return {pod.meta.uid: self._outcome(pod, saved) for pod in pods if pod.is_active and (saved := surging(pod))}

    def _outcome(self, pod: Pod, saved: Surging) -> tuple[Outcome, str]:
        key, history = f"{pod.meta.namespace}/{saved.deployment}", self._history
        return outcome(saved, history.deployments.get(key), history.pods_by_workload.get(key), now())

    def restore_all_but(self, draining: Collection[str]) -> None:
        """Restores the pods that are set aside, except on the named nodes, whose disruptions are still under way."""
        for pod in self._set_aside.get(EVERYTHING):
            if pod.is_active and pod.node_name not in draining and not self._is_left_to_termination(pod):
                try:
                    retry_on_conflict(self._context, self._context.informers.pods, pod, self._restore)
                except NotFoundError:
                    continue
                except ApiError as error:
                    self._context.events.warning(POD, pod.meta, "SurgeUndoFailed", str(error))

    def _is_left_to_termination(self, pod: Pod) -> bool:
        """Given back a pod that has to go anyway, its ReplicaSet would remove the successor."""
        node, saved = self._context.informers.nodes.get(pod.node_name), surging(pod)
        claim = node and self._context.claim_of(node)
        return bool(saved and claim and claim.meta.is_deleting and self._outcome(pod, saved)[0] is not Outcome.RESTORE)

    def _restore(self, pod: Pod) -> None:
        if saved := surging(pod):
            self._patch(pod, restore_patch(pod, saved))
            self._context.events.normal(POD, pod.meta, "SurgeUndone", "it is back in its ReplicaSet")

    def _patch(self, pod: Pod, patch: object) -> None:
        self._context.informers.pods.record(self._context.client.patch(POD, pod.meta.key, patch))
