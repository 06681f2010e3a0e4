"""`rabbet doctor`'s check that spot nodes are drained before EC2 takes them back."""

from collections import defaultdict
from collections.abc import Iterator

from rabbet.api.meta import find_condition
from rabbet.cli.doctor.check import CheckContext, CheckResult, Result
from rabbet.reports.wording import some_of
from rabbet.state.spot_interruptions import SPOT_INTERRUPTIONS_HANDLED

_FIX = "add that action to the role, or set settings.interruptionQueue to a readable queue; see docs/concepts/aws.md"


def spot_interruptions(context: CheckContext) -> Iterator[CheckResult]:
    """Checks the provisioner's reports for spot interruptions that cannot arrive. Otherwise yields nothing."""
    pools = defaultdict(list)
    for each in context.pools:
        if warning := find_condition(each.conditions, SPOT_INTERRUPTIONS_HANDLED):
            pools[warning.message].append(each.meta.name)
    for message, names in pools.items():
        yield CheckResult(Result.WARN, f"NodePool {some_of(names)}: {message}", _FIX)
