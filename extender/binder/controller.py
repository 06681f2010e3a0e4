"""The binder: binds planned pods to held nodes, then uncordons the nodes. Only the leader acts.

It works in rounds: decide, bind in parallel, wait for the answers. Each round starts from what is known to be true,
so no bind ever depends on another that may yet fail.
"""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from extender import metrics
from extender.binder.release import HoldRelease
from extender.binder.rounds import is_ours_to_bind, keeps_off, lanes, next_round, takes_binds
from extender.binder.scheduler_lag import SchedulerLag
from extender.binding import BindOutcome, BindResult, bind
from extender.cache.placements import Placements
from extender.cache.sync import SchedulerCache
from extender.settings import ExtenderSettings
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.kube.client import ApiError, Client, ConflictError, FencedError, NotFoundError
from rabbet.kube.events import EventRecorder
from rabbet.kube.kinds import NODE, POD
from rabbet.kube.leader_election import LeaderElection
from rabbet.kube.loops import run_forever
from rabbet.scheduling.bind_order import Placement
from rabbet.scheduling.reservations import owner_key_of
from rabbet.state.informers import Informers
from rabbet.state.node_patches.holds import HeldNodes
from rabbet.state.state_nodes import is_leaving

log = structlog.get_logger()

_WORKERS = 16
_ROUND_SECONDS = 2.0
_TICK_SECONDS = 0.2
_IDLE_SECONDS = 5.0
_SKIP_SECONDS = 10.0
_RETRY_SECONDS = 5.0
_ANSWER_SECONDS = 20.0
# Requests that all time out can stretch a round to minutes. By now every hold has expired.
_LONGEST_ROUND_SECONDS = 600.0


class Binder:
    """The loop that binds planned pods and releases holds."""

    def __init__(
        self,
        settings: ExtenderSettings,
        client: Client,
        informers: Informers,
        cache: SchedulerCache,
        election: LeaderElection,
        events: EventRecorder,
    ) -> None:
        self._scheduler_names = frozenset(settings.scheduler_names)
        self._client = client.with_own_limit(settings.bind_qps, int(settings.bind_qps))
        self._informers, self._cache, self._election, self._events = informers, cache, election, events
        self._holds = HoldRelease(settings.node_wait, settings.plan_wait)
        self._held = HeldNodes(informers, events)
        self._lag = SchedulerLag(informers.pods, self._scheduler_names)
        self._workers = ThreadPoolExecutor(_WORKERS, "bind")
        self._ready_at: dict[str, float] = {}
        self._skip_until: dict[str, float] = {}
        self._unanswered: dict[str, tuple[Placement, float]] = {}
        self._is_idle = False
        informers.nodes.listen(self._node_changed)
        cache.on_bound = self._count_placement

    def start(self) -> None:
        run_forever("binder", self._step, longest_step=_LONGEST_ROUND_SECONDS)

    def run_round(self) -> float:
        """Runs one round. Returns the CPU seconds spent if there was nothing to bind, and otherwise 0."""
        started, now = time.thread_time(), datetime.now(UTC)
        self._expire_unanswered()
        self._skip_until = {uid: until for uid, until in self._skip_until.items() if until > time.monotonic()}
        with self._cache.current() as placements:
            self._is_idle = not (placements.held or self._unanswered)
            if self._is_idle or not self._may_act():
                return 0.0

            def may_bind(pod: Pod) -> bool:
                is_skipped = pod.meta.uid in self._skip_until
                return not is_skipped and is_ours_to_bind(pod, placements.storage, self._scheduler_names)

            ready, stalled = next_round(placements, may_bind, now)
            checked = {name: node for _, name in ready if (node := placements.hosts[name].node)}
            binding = self._cache.nodes_with_unseen_binds() | checked.keys()
            due = self._holds.due(
                placements, may_bind, binding, stalled, now, scheduler_may_lag=self._lag.is_possible(now)
            )
            held = (node for name in placements.held if (node := placements.hosts[name].node))
            due += [node for node in held if self._held.is_drained(node) and node not in due]
        spent = time.thread_time() - started
        self._bind_all(ready, checked)
        list(self._workers.map(self._release, due))
        return 0.0 if ready else spent

    def _step(self) -> float:
        self._election.wait_until_leading(1)
        self._cache.changed.wait(_IDLE_SECONDS if self._is_idle else _TICK_SECONDS)
        self._cache.changed.clear()
        # Under a stream of changes, this pause leaves the watches and the scheduler's calls half of the time.
        return self.run_round()

    def _may_act(self) -> bool:
        return self._election.is_leading and self._cache.is_fresh

    def _bind_all(self, ready: list[Placement], checked: dict[str, Node]) -> None:
        now = time.monotonic()
        retries = [[placement] for placement, since in self._unanswered.values() if now - since < _RETRY_SECONDS]
        unchanged = {name for name in self._workers.map(self._reread, checked.values()) if name}
        unchanged.update(name for [(_, name)] in retries if name not in checked)
        deadline = time.monotonic() + _ROUND_SECONDS
        # Spread and affinity were checked as if the unanswered binds had happened.
        is_sure = not self._unanswered
        waiting = deque(retries + [lane for lane in lanes(ready) if is_sure or not _counts_other_pods(lane)])

        def work(_: int) -> None:
            while time.monotonic() < deadline:
                try:
                    lane = waiting.popleft()
                except IndexError:
                    return
                self._bind_lane(lane, unchanged, deadline)

        list(self._workers.map(work, range(min(_WORKERS, len(waiting)))))
        if waiting:
            self._cache.changed.set()
        if not is_sure or not unchanged.issuperset(checked):
            time.sleep(_TICK_SECONDS)

    def _expire_unanswered(self) -> None:
        """Forgets binds that got no answer: by now the watch would have shown them.

        An admission webhook that is down fails binds in this way.
        """
        for uid, ((pod, _), since) in list(self._unanswered.items()):
            if time.monotonic() - since > _ANSWER_SECONDS:
                del self._unanswered[uid]
                self._skip_until[uid] = time.monotonic() + _SKIP_SECONDS
                self._cache.forget(pod)

    def _reread(self, checked: Node) -> str | None:
        """The node's name, if it is unchanged since it was checked. A lagging watch would hide a released hold."""
        try:
            node = self._client.get(NODE, checked.meta.name)
        except ApiError as error:
            log.warning("could not read the node", node=checked.meta.name, error=str(error))
            return None
        if node is None:
            return None
        self._informers.nodes.record(node)
        is_same = (node.meta.uid, node.allocatable) == (checked.meta.uid, checked.allocatable)
        return node.meta.name if is_same and checked.meta.labels.items() <= node.meta.labels.items() else None

    def _bind_lane(self, lane: list[Placement], nodes: set[str], deadline: float) -> None:
        """Binds a lane in order. Stops at the first pod that is not bound, since later ones may depend on it."""
        for pod, node_name in lane:
            if node_name not in nodes or time.monotonic() > deadline or not self._bind(pod, node_name):
                self._cache.changed.set()
                return

    def _bind(self, pod: Pod, node_name: str) -> bool:
        client = self._client.fenced(lambda: self._may_act() and self._still_takes(node_name, pod))
        is_bound = False
        if pod.meta.uid not in self._unanswered and self._is_overtaken(pod, node_name):
            return False
        self._cache.assume(pod, node_name)
        try:
            with suppress(FencedError):
                outcome = bind(client, pod.meta, node_name, "binder")
                is_bound = outcome.result is BindResult.BOUND
                self._record_outcome(pod, node_name, outcome)
        finally:
            if not is_bound and pod.meta.uid not in self._unanswered:
                self._cache.forget(pod)
        return is_bound

    def _is_overtaken(self, pod: Pod, node_name: str) -> bool:
        """Whether the pod's spread or affinity no longer allows the node.

        The hold keeps the scheduler off the node, but since the round began it may have filled the node's zone.
        """
        if not (pod.constraints.spreads or pod.constraints.affinity or pod.constraints.anti_affinity):
            return False
        with self._cache.current() as placements:
            return node_name not in placements.hosts or placements.filters.refusal(pod, node_name) is not None

    def _still_takes(self, node_name: str, pod: Pod) -> bool:
        node = self._informers.nodes.get(node_name)
        claim = self._informers.claims_by_provider_id.first(node.provider_id) if node else None
        if node is None or claim is None or is_leaving(node, claim) or self._held.is_drained(node):
            return False
        return takes_binds(node, datetime.now(UTC)) and not keeps_off(node, pod)

    def _record_outcome(self, pod: Pod, node_name: str, outcome: BindOutcome) -> None:
        result, meta = outcome.result, pod.meta
        metrics.BINDS.labels(result).inc()
        _, since = self._unanswered.pop(meta.uid, (None, time.monotonic()))
        if outcome.pod:
            self._informers.pods.record(outcome.pod)
        if result is BindResult.BOUND:
            self._cache.confirm(pod)
            if ready_at := self._ready_at.get(node_name):
                metrics.READY_TO_BOUND.observe(time.monotonic() - ready_at)
            self._events.normal(POD, meta, "Scheduled", f"Successfully assigned {meta.key} to {node_name}")
        elif result is BindResult.UNKNOWN:
            # The pod stays assumed on the node until an answer says otherwise.
            self._unanswered[meta.uid] = (pod, node_name), since
            log.warning("no answer to a bind", pod=meta.key, node=node_name, error=outcome.message)
        else:
            self._skip_until[meta.uid] = time.monotonic() + _SKIP_SECONDS
        if result is BindResult.REFUSED:
            self._events.warning(POD, meta, "FailedBinding", f"could not be bound to {node_name}: {outcome.message}")

    def _release(self, node: Node) -> None:
        try:
            with suppress(ConflictError, NotFoundError, FencedError):
                self._held.release(self._client.fenced(self._may_act), node)
                log.info("released", node=node.meta.name)
        except ApiError as error:
            log.warning("could not release the node", node=node.meta.name, error=str(error))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.is_held and new.is_ready:
            self._ready_at.setdefault(new.meta.name, time.monotonic())
        elif old:
            self._ready_at.pop(old.meta.name, None)

    def _count_placement(self, placements: Placements, pod: Pod, was_assumed: bool) -> None:
        if not self._election.is_leading:
            return
        if was_assumed:
            metrics.AS_PLANNED.inc()
            return
        owner = owner_key_of(pod)
        open_reservations = placements.open_reservations.of_owner(owner, datetime.now(UTC))
        slots = [
            (reserved_node.node_name, count)
            for reserved_node in open_reservations
            if (count := reserved_node.slots_for(pod, owner))
        ]
        if any(name == pod.node_name for name, _ in slots):
            metrics.AS_PLANNED.inc()
        elif slots and sum(count for _, count in slots) >= len(placements.unbound(owner)):
            metrics.ELSEWHERE.inc()


def _counts_other_pods(lane: list[Placement]) -> bool:
    return any(pod.constraints.affinity or pod.constraints.spreads for pod, _ in lane)
