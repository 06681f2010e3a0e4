"""`rabbet doctor`'s check for features that are off because the provisioner's role lacks their IAM action."""

from collections.abc import Iterator

from rabbet.cli.doctor.check import CheckContext, CheckResult, Result
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state
from rabbet.cloud.aws.optional_actions import OPTIONAL_ACTIONS
from rabbet.state.config_map import CLOUD, read_saved_state


def denied_actions(context: CheckContext) -> Iterator[CheckResult]:
    """Reports the denials that the leading provisioner has saved. Otherwise yields nothing."""
    if context.leadership.standby:
        return
    saved = read_cloud_state(read_saved_state(context.client, context.namespace).section(CLOUD))
    for action in saved.denied_actions if saved else ():
        lost = OPTIONAL_ACTIONS.get(action, "a feature is off")
        fix = f"allow {action}, as deploy/aws/controller-policy.json does; no restart is needed"
        yield CheckResult(Result.WARN, f"the provisioner's role lacks {action}, so {lost}", fix)
