"""Churn: what evicting a pod costs in ordinary evictions, and how much more they must save while the load changes."""

from datetime import datetime, timedelta

from rabbet.api.core.pod import Pod
from rabbet.disruption.history import CHURN_WINDOW, History
from rabbet.scheduling.trend import Trend

# These four were tuned with `python -m benchmarks.simulation`.
_EVICTED_AGAIN = 2
_WHILE_CHANGING = 2.3
_PER_RISE = 60
_PER_FALL = 12

_JOB_TIME_PER_EVICTION = timedelta(minutes=2)
_QUICK_START = timedelta(seconds=15)
_START_TIME_PER_EVICTION = timedelta(seconds=30)
_LONGEST_START = timedelta(minutes=10)


def eviction_weight(pod: Pod, history: History, now: datetime) -> float:
    """1 for an ordinary pod. More for one that was just evicted, a Job that has run long, or one slow to start."""
    return 1 + _repeat(pod, history, now) + _lost_work(pod, now) + _slow_start(pod)


def trend_factor(trend: Trend) -> float:
    """1 for a steady load. A rising one soon fills the free capacity, and a falling one empties nodes by itself."""
    return changing_factor(trend) * (1 + _PER_RISE * trend.rise + _PER_FALL * trend.fall)


def changing_factor(trend: Trend) -> float:
    """While pods come and go, a tight packing is soon undone, and free capacity is worth more."""
    return _WHILE_CHANGING if trend.is_changing else 1


def _repeat(pod: Pod, history: History, now: datetime) -> float:
    """For a pod that probably replaced an evicted one. It fades as the pod ages."""
    if pod.workload not in history.moved or pod.meta.created_at is None:
        return 0
    return _EVICTED_AGAIN * min(1, max(0, 1 - (now - pod.meta.created_at) / CHURN_WINDOW))


def _lost_work(pod: Pod, now: datetime) -> float:
    if pod.owner_kind != "Job" or pod.started_at is None:
        return 0
    return max(0, (now - pod.started_at) / _JOB_TIME_PER_EVICTION)


def _slow_start(pod: Pod) -> float:
    if pod.ready_since is None or pod.started_at is None:
        return 0
    took = pod.ready_since - pod.started_at
    # Any longer, and the pod has more likely been unready again since it started.
    return 0 if took > _LONGEST_START else max(0, (took - _QUICK_START) / _START_TIME_PER_EVICTION)
