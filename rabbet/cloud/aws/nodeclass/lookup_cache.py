"""A cache of AWS lookups. NodeClasses that make the same lookup share the answer."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar, cast

import structlog

from rabbet.cloud.aws.errors import AwsError
from rabbet.kube.rate_limit import Clock, Pace

T = TypeVar("T")
log = structlog.get_logger()

_REFRESHES_PER_PERIOD = 5
# These are in seconds. No retry waits for longer than its lookup's own interval.
_RETRY_TRANSIENT, _RETRY_UNMET, _RETRY_ANSWERED, _FORGET = 2, 15, 60, 3600


@dataclass
class _Entry(Generic[T]):
    fetch: Callable[[], T]
    interval: float
    answer: T | AwsError
    fetched_at: float
    due_at: float
    asked_at: float


class LookupCache:
    """Caches lookups by key.

    Only the first `get` waits for AWS; `refresh` then renews answers, the most overdue first.
    """

    def __init__(self, period_seconds: float, clock: Clock) -> None:
        """A few answers are refreshed in each period, however many are due."""
        self._clock = clock
        self._pace = Pace(_REFRESHES_PER_PERIOD, period_seconds, clock)
        self._entries: dict[Hashable, _Entry[object]] = {}

    def get(self, key: Hashable, fetch: Callable[[], T], interval: timedelta, since: float = -math.inf) -> T:
        """The cached answer, or the last error if there has been none. One fetched before `since` is fetched again."""
        entry = self._entries.get(key)
        if entry is None or entry.fetched_at < since:
            entry = self._fetch(key, fetch, interval.total_seconds())
        entry.fetch, entry.asked_at = fetch, self._clock()
        if isinstance(entry.answer, AwsError):
            raise entry.answer.with_traceback(None)
        return cast(T, entry.answer)

    def forget(self, matches: Callable[[Hashable], bool]) -> None:
        for key in filter(matches, list(self._entries)):
            self._entries.pop(key, None)

    def refresh(self) -> None:
        now = self._clock()
        for key, entry in sorted(self._entries.copy().items(), key=lambda item: item[1].due_at):
            if entry.asked_at < now - _FORGET:
                self._entries.pop(key, None)
            # What no NodeClass has asked for since it was fetched may belong to a spec that is gone.
            elif entry.due_at <= now and entry.asked_at >= entry.fetched_at and key in self._entries:
                if not self._pace.try_acquire():
                    return
                self._fetch(key, entry.fetch, entry.interval).asked_at = entry.asked_at

    def _fetch(self, key: Hashable, fetch: Callable[[], object], interval: float) -> _Entry[object]:
        known = self._entries.get(key)
        try:
            answer = fetch()
            wait = _RETRY_UNMET if answer == () else interval
        except AwsError as error:
            log.warning("a lookup in AWS failed", error=str(error))
            if known and not isinstance(known.answer, AwsError):
                answer, wait = known.answer, _RETRY_ANSWERED
            else:
                answer, wait = error, _RETRY_TRANSIENT if error.is_transient else _RETRY_UNMET
        now = self._clock()
        self._entries[key] = entry = _Entry(fetch, interval, answer, now, now + min(wait, interval), now)
        return entry
