"""Decides a NodeClass's ValidationSucceeded condition from dry runs, and when to try them again."""

import math
from collections.abc import Callable, Sequence

from rabbet.api.durations import doubled
from rabbet.api.meta import FALSE, UNKNOWN, Condition
from rabbet.cloud.aws.errors import Cause, words_of
from rabbet.cloud.aws.launch.dry_run import Refusal, Sample
from rabbet.cloud.aws.nodeclass.resolved import VALIDATED

# A round that is refused throughout costs 12 dry runs. The next round keeps the likeliest, and goes on with new ones.
_ALWAYS_TRIED, _NEW_EACH_ROUND = 4, 8


class Validation:
    """The validation state of one spec of one NodeClass. Not thread-safe."""

    def __init__(self, retry_seconds: float, stored: Condition | None = None) -> None:
        """`stored` is what an earlier leader concluded. It stands while EC2 gives no answer."""
        self._retry = retry_seconds
        self.verdict = stored or Condition(VALIDATED, UNKNOWN, "AwaitingReconciliation")
        self.due_at = -math.inf
        self.passed: Sample | None = None
        self.launch_error = ""
        """The code that a launch was refused with. A dry run that gets the same has not failed by its own fault."""
        self._refused_rounds = 0
        self._unanswered_rounds = 0

    def conclude(self, verdict: Condition, now: float, wait: float | None = None) -> None:
        usual = math.inf if verdict.is_true else self._retry
        self.verdict, self.due_at = verdict, now + (usual if wait is None else wait)

    def run(
        self, samples: Sequence[Sample], dry_run: Callable[[Sample], Refusal | None], own_profile: str, now: float
    ) -> None:
        """Runs one round of dry runs. `own_profile` is the NodeClass's `instanceProfile`, if it has one."""
        refusals: list[tuple[Sample, Refusal]] = []
        named: set[str] = set()
        for sample in self._in_order(samples):
            if named & {sample.subnet_id, sample.image_id}:
                continue
            refusal = dry_run(sample)
            if refusal is None or not self._counts(refusal):
                self._settle(sample, refusal, own_profile, now)
                return
            refusals.append((sample, refusal))
            named |= words_of(refusal.error.text) if refusal.error.cause is Cause.DENIED else set()
            if len(refusals) == _ALWAYS_TRIED + _NEW_EACH_ROUND:
                break
        self._refused_rounds += 1
        self.conclude(_refused(*refusals[0]) if refusals else Condition.met(VALIDATED), now)

    def _in_order(self, samples: Sequence[Sample]) -> list[Sample]:
        ordered = sorted(samples, key=lambda sample: sample != self.passed)
        first, rest = ordered[:_ALWAYS_TRIED], ordered[_ALWAYS_TRIED:]
        done = self._refused_rounds * _NEW_EACH_ROUND % (len(rest) or 1)
        return first + rest[done:] + rest[:done]

    def _counts(self, refusal: Refusal) -> bool:
        """Whether a refusal counts against the NodeClass.

        Any other error may be the sample's own; a real launch will tell.
        """
        error = refusal.error
        return error.cause is Cause.DENIED or (error.cause is Cause.CONFIGURATION and error.code == self.launch_error)

    def _settle(self, sample: Sample, refusal: Refusal | None, own_profile: str, now: float) -> None:
        cause = refusal.error.cause if refusal else None
        if refusal and refusal.error.is_transient:
            unknown = Condition(VALIDATED, UNKNOWN, "DryRunFailed", str(refusal.error))
            self.conclude(unknown if self.verdict.status == UNKNOWN else self.verdict, now, self._next_wait())
        elif cause is Cause.PROFILE_UNKNOWN and own_profile:
            message = (
                f"EC2 finds no instance profile {own_profile} with a role; create it, or correct spec.instanceProfile"
            )
            self.conclude(Condition(VALIDATED, FALSE, "InstanceProfileNotFound", message), now, self._next_wait())
        elif cause in (Cause.PROFILE_UNKNOWN, Cause.TEMPLATE_MISSING):
            # Both have only just been made, and a launch waits for them too.
            self.conclude(Condition.met(VALIDATED), now, self._next_wait())
        else:
            self.passed, self.launch_error, self._refused_rounds, self._unanswered_rounds = sample, "", 0, 0
            self.conclude(Condition.met(VALIDATED), now)

    def _next_wait(self) -> float:
        self._unanswered_rounds += 1
        return doubled(2.0, self._unanswered_rounds, self._retry)


def _refused(sample: Sample, refusal: Refusal) -> Condition:
    reason = f"{refusal.action}AuthCheckFailed" if refusal.error.cause is Cause.DENIED else "LaunchRefused"
    tried = f"no dry run passed; the first was of {sample.instance_type} in {sample.subnet_id}"
    return Condition(VALIDATED, FALSE, reason, f"{refusal.error} ({tried})")
