"""How long launches wait after an error from EC2 Fleet."""

import random
import threading
from collections import Counter

from rabbet.api.durations import doubled
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.cloud.aws.errors import Cause
from rabbet.cloud.aws.launch.fleet_errors import (
    Failure,
)
from rabbet.cloud.aws.launch.launch_templates import LaunchTemplates
from rabbet.cloud.aws.launch.request import FleetCall
from rabbet.cloud.aws.nodeclass.resolver import Resolver
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.kube.rate_limit import Clock

_SMALLER_REQUESTS_SECONDS = 3600
_CLASS_FAULTS = {
    Cause.DENIED: "CreateFleetAuthCheckFailed",
    Cause.CONFIGURATION: "LaunchRefused",
    Cause.PROFILE_UNKNOWN: "LaunchRefused",
    Cause.BAD_REQUEST: "LaunchRefused",
    Cause.TOO_LARGE: "LaunchRefused",
}


class LaunchBackOff:
    """Remembers the failures of launches, and says how long to wait and how many types to offer."""

    def __init__(self, settings: AwsSettings, classes: Resolver, templates: LaunchTemplates, clock: Clock) -> None:
        self._settings, self._classes, self._templates, self._clock = settings, classes, templates, clock
        self._lock = threading.Lock()
        self.failures: Counter[str] = Counter()
        """In a row, by NodeClass."""
        self._throttles = 0
        self.pause = (0.0, "")
        """Until when no launch is sent, and the code that caused it."""
        self._most_types = (AWS_TRAITS.max_instance_types, 0.0)
        """A lower limit, and until when it holds."""
        self._profile_doubts: dict[str, float] = {}
        """When EC2 first failed to know each profile."""

    def count_failure(self, class_name: str) -> int:
        with self._lock:
            self.failures[class_name] += 1
            return self.failures[class_name]

    def note_success(self, call: FleetCall) -> None:
        with self._lock:
            self._throttles = 0
            self.failures.pop(call.resolution.node_class.name, None)
            self._profile_doubts.pop(call.resolution.profile, None)

    def wait_after(self, call: FleetCall, failure: Failure) -> float:
        """Does what the failure calls for, and returns the seconds until another try can do better."""
        cause, settings, class_name = failure.cause, self._settings, call.resolution.node_class.name
        if cause in (Cause.THROTTLED, Cause.SERVER):
            return self._pause_launches(failure.code)
        if cause is Cause.PROFILE_UNKNOWN:
            since = self._profile_doubts.setdefault(call.resolution.profile, self._clock())
            if self._clock() < since + settings.profile_propagation_timeout.total_seconds():
                return random.uniform(2, 4) * settings.first_back_off.total_seconds()
        if cause is Cause.TOO_LARGE and (types := len({override.instance_type for override in call.overrides})) > 1:
            # minValues can keep a request above the limit, and then the next one would be no smaller.
            if types // 2 < self.type_limit():
                self._most_types = (types // 2, self._clock() + _SMALLER_REQUESTS_SECONDS)
                return 0
        elif cause in _CLASS_FAULTS:
            self._classes.report_failure(class_name, _CLASS_FAULTS[cause], f"{failure.code}: {failure.message}")
            return settings.launch_retry_interval.total_seconds()
        failures = self.count_failure(class_name)
        if cause is Cause.TEMPLATE_MISSING:
            self._templates.doubt(call.templates)
            failures -= 1
        return self.longest_wait(failures) * random.uniform(0.75, 1) if failures else 0

    def _pause_launches(self, code: str) -> float:
        with self._lock:
            now = self._clock()
            # Launches that were under way together count as one failure.
            if self.pause[0] <= now:
                self._throttles += 1
                first = self._settings.first_back_off.total_seconds()
                self.pause = (now + random.uniform(first, max(first, self.longest_wait(self._throttles))), code)
            return self.pause[0] - now

    def longest_wait(self, failures: int) -> float:
        first, longest = self._settings.first_back_off, self._settings.longest_back_off
        return doubled(first, failures, longest).total_seconds()

    def type_limit(self) -> int:
        limit, until = self._most_types
        return limit if self._clock() < until else AWS_TRAITS.max_instance_types
