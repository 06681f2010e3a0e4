"""Creates launch templates as launches need them, and deletes those that have gone unused."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import structlog

from rabbet.api import names
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.clients.ec2 import Ec2, Filters
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.launch.template_data import NAME_PREFIX, Template
from rabbet.kube.rate_limit import Clock, Pace

log = structlog.get_logger()
_CREATED_AT_ONCE = 8
# A region holds 5,000. With more than this many unused, deleting them is worth some noise.
_MOST_UNUSED = 200
# Another replica may have led in the meantime, and left templates of its own.
_TTLS_BETWEEN_LISTINGS = 6


class LaunchTemplates:
    """The cluster's launch templates, and when each was last used."""

    def __init__(self, ec2: Ec2, cluster_name: str, ttl_seconds: float, pace: Pace, clock: Clock) -> None:
        self._ec2, self._cluster_name, self._ttl, self._clock = ec2, cluster_name, ttl_seconds, clock
        self._pace = pace
        self._lock = threading.Lock()
        self._used_at: dict[str, float] = {}
        """Every template that may exist."""
        self._existing: set[str] = set()
        self._creating: dict[str, Future[None]] = {}
        """Launches that need the same template share one call, of which EC2 allows few."""
        self._threads = ThreadPoolExecutor(_CREATED_AT_ONCE, "launch-template")
        self._users: Counter[str] = Counter()
        self._list_at = clock()

    @contextmanager
    def using(self, templates: Sequence[Template]) -> Iterator[None]:
        """A context in which the templates exist: they are created on entry, and not deleted before exit."""
        wanted = Counter(template.name for template in templates)
        with self._lock:
            self._users += wanted
            missing = [self._creation(template) for template in templates if template.name not in self._existing]
        try:
            wait(missing)
            for creation in missing:
                creation.result()
            yield
        finally:
            with self._lock:
                self._users -= wanted
                self._used_at |= dict.fromkeys(wanted, self._clock())

    def doubt(self, templates: Iterable[Template]) -> None:
        """Marks templates as possibly missing, so that they are created again before their next use."""
        with self._lock:
            self._existing -= {template.name for template in templates}

    def delete_unused(self) -> None:
        if self._list_at <= self._clock() and self._pace.try_acquire():
            self._adopt()
        with self._lock:
            unused = sorted(filter(self._is_unused, self._used_at), key=self._used_at.__getitem__)
        for done, name in enumerate(unused):
            if len(unused) - done <= _MOST_UNUSED and not self._pace.try_acquire():
                return
            with self._lock:
                if not self._is_unused(name):
                    continue
                self._existing.discard(name)
                # Should the call fail, this puts the template at the back of the queue.
                self._used_at[name] = self._clock()
            self._delete(name)

    def delete_for_class(self, class_name: str) -> None:
        for name in self._listed({f"tag:{names.NODE_CLASS}": [class_name]}):
            self._delete(name)

    def _is_unused(self, name: str) -> bool:
        return name not in self._users and self._used_at.get(name, float("inf")) + self._ttl <= self._clock()

    def _creation(self, template: Template) -> Future[None]:
        if template.name not in self._creating:
            self._creating[template.name] = self._threads.submit(self._create, template)
        return self._creating[template.name]

    def _create(self, template: Template) -> None:
        try:
            self._ec2.create_launch_template(template.request())
            with self._lock:
                self._existing.add(template.name)
        finally:
            with self._lock:
                del self._creating[template.name]

    def _delete(self, name: str) -> None:
        self._ec2.delete_launch_template(name)
        log.debug("deleted a launch template", template=name)
        with self._lock:
            self._existing.discard(name)
            self._used_at.pop(name, None)

    def _adopt(self) -> None:
        """Takes over the templates of an earlier leader, or of Karpenter."""
        try:
            found = self._listed({})
        except AwsError:
            self._list_at = self._clock() + self._ttl
            raise
        with self._lock:
            self._list_at = self._clock() + _TTLS_BETWEEN_LISTINGS * self._ttl
            self._existing.update(name for name in found if name not in self._used_at)
            self._used_at = dict.fromkeys(found, self._clock()) | self._used_at

    def _listed(self, filters: Filters) -> list[str]:
        found = self._ec2.launch_templates({**tags.ownership_filters(self._cluster_name), **filters})
        return [t.name for t in found if t.name.startswith(NAME_PREFIX) and tags.is_owned(self._cluster_name, t.tags)]
