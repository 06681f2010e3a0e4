"""Backs off launches for a NodePool whose nodes fail to register, and for a pod that keeps getting unused nodes."""

import threading
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from msgspec import Struct

from rabbet.api.annotations import decode_versioned
from rabbet.api.durations import doubled
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import FALSE, UNKNOWN, Condition, Meta, Object, timestamp

REGISTRATION_HEALTHY = "NodeRegistrationHealthy"
_FAILURES_TO_TRIP = 2
_LONGEST_PAUSE = 64
"""As a multiple of the first."""
_FREE_LAUNCHES = 3
_MOST_LAUNCHES = 8
_SAME_BATCH = timedelta(seconds=5)


class _Record(Struct, omit_defaults=True):
    """One NodePool's run of failed launches."""

    spec: str = ""
    failures: int = 0
    rounds: int = 0
    """NodeClaims that were created together and failed together are one round."""
    failed_at: datetime | None = None
    reason: str = ""
    newest_success: datetime | None = None
    """When the youngest NodeClaim that became a usable node was created."""


class _Launches(Struct):
    """The NodeClaims that were launched for one pod."""

    claims: list[str]
    at: datetime


class _Saved(Struct):
    v: Literal[1]
    pools: dict[str, _Record] = {}
    pods: dict[str, _Launches] = {}


def spec_version(pool: Object, node_class: Object | None) -> str:
    """Changes when the NodePool or its NodeClass is edited or recreated. It is stored, so its form stays."""
    metas = (pool.meta, node_class.meta if node_class else Meta())
    return "/".join(f"{meta.uid}/{meta.generation}" for meta in metas)


class LaunchBackoff:
    """The launch back-off of every NodePool and pod. Thread-safe, and saved in the state ConfigMap."""

    def __init__(self, first_pause: timedelta) -> None:
        self._first_pause = first_pause
        self._pools: dict[str, _Record] = {}
        self._pods: dict[str, _Launches] = {}
        self._lock = threading.RLock()

    def follow(self, pool: str, spec: str | None) -> None:
        """`spec` changes when the NodePool or its NodeClass is edited, which may be the fix.

        None forgets the NodePool.
        """
        with self._lock:
            known = self._pools.get(pool)
            if spec is None:
                self._pools.pop(pool, None)
            elif known is None or known.spec != spec:
                self._pools[pool] = _Record(spec)
                self._pods.clear()

    def succeeded(self, claim: NodeClaim, now: datetime) -> None:
        with self._lock:
            if record := self._pools.get(claim.pool_name):
                created = claim.meta.created_at or now
                newest = max(created, record.newest_success or created)
                self._pools[claim.pool_name] = _Record(record.spec, newest_success=newest)

    def failed(self, claim: NodeClaim, reason: str, now: datetime) -> None:
        created = claim.meta.created_at or now
        with self._lock:
            record = self._pools.get(claim.pool_name)
            # Time-outs come long after successes, so a few failures in a batch that worked say nothing about the
            # NodePool.
            if record is None or (record.newest_success and record.newest_success > created - _SAME_BATCH):
                return
            record.rounds += record.failed_at is None or created >= record.failed_at.replace(microsecond=0)
            record.failures += 1
            record.failed_at, record.reason = now, reason

    def is_tripped(self, pool: str) -> bool:
        """Whether the NodePool is backing off. It then launches one node at a time until one works."""
        return self._pools.get(pool, _Record()).failures >= _FAILURES_TO_TRIP

    def pause(self, pool: str, claims: Iterable[NodeClaim], now: datetime) -> str:
        """Why the NodePool may launch nothing just now, or the empty string."""
        record = self._pools.get(pool)
        if record is None or record.failed_at is None or not self.is_tripped(pool):
            return ""
        until = record.failed_at + doubled(self._first_pause, record.rounds, self._first_pause * _LONGEST_PAUSE)
        if now < until:
            return f"its nodes keep failing ({record.reason}); the next try is at {timestamp(until)}"
        if any(not (claim.is_initialized or claim.is_overdue or claim.meta.is_deleting) for claim in claims):
            return f"its nodes keep failing ({record.reason}); one is being tried"
        return ""

    def health(self, pool: str) -> Condition:
        record = self._pools.get(pool, _Record())
        if self.is_tripped(pool):
            message = f"the last {record.failures} launches failed, so launches are held back: {record.reason}"
            return Condition(REGISTRATION_HEALTHY, FALSE, "RegistrationFailed", message)
        if record.newest_success:
            return Condition.met(REGISTRATION_HEALTHY)
        return Condition(
            REGISTRATION_HEALTHY, UNKNOWN, "AwaitingReconciliation", "no node has joined since the last edit"
        )

    def launched(self, claim: str, pod_uids: Iterable[str], now: datetime) -> None:
        with self._lock:
            for uid in pod_uids:
                self._pods[uid] = _Launches([*(self._pods[uid].claims if uid in self._pods else ()), claim], now)

    def refund(self, claim: str) -> None:
        """Stops counting a NodeClaim against its pods: it never had an instance, and so cost nothing."""
        with self._lock:
            for launches in self._pods.values():
                if claim in launches.claims:
                    launches.claims.remove(claim)

    def keep_only(self, pod_uids: set[str]) -> None:
        with self._lock:
            self._pods = {uid: launches for uid, launches in self._pods.items() if uid in pod_uids}

    def objection(self, pod_uid: str, now: datetime) -> str:
        """Why no more should be launched for the pod just now, or the empty string."""
        launches = self._pods.get(pod_uid)
        if launches is None or (count := len(launches.claims)) < _FREE_LAUNCHES:
            return ""
        story = f"{count} nodes were launched for this pod and it started on none of them"
        if count >= _MOST_LAUNCHES:
            return f"{story}; no more will be until it is recreated, or a NodePool or NodeClass is edited"
        until = launches.at + self._first_pause * 4 ** (count - _FREE_LAUNCHES)
        return f"{story}; the next try is at {timestamp(until)}" if now < until else ""

    def dump(self) -> bytes:
        with self._lock:
            # A first launch is not worth saving: there can be a hundred thousand of those.
            repeated = [(uid, each) for uid, each in self._pods.items() if len(each.claims) > 1][:2000]
            return msgspec.json.encode(_Saved(1, self._pools, dict(repeated)), order="sorted")

    def restore(self, saved: bytes) -> None:
        state = decode_versioned(saved, _Saved)
        if state is None:
            raise ValueError("it is corrupt, or from a later release")
        with self._lock:
            self._pools, self._pods = state.pools, state.pods
