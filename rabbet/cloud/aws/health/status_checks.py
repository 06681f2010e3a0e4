"""Polls EC2's status checks and scheduled events. The EBS check is left out, since the volume may be a pod's."""

from collections.abc import Iterator

from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.ec2_answers import InstanceStatus
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.provider import FailedCheck, StatusCheck

_EVENT_CODES = ("instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop")
# EC2 combines filters with AND, so each takes a listing of its own.
_FILTERS = (
    {"instance-status.status": ["impaired"]},
    {"system-status.status": ["impaired"]},
    {"event.code": _EVENT_CODES},
)
# An event that is over stays listed for up to a week.
_OVER = ("[Completed]", "[Canceled]")


def failed_checks(ec2: Ec2) -> list[FailedCheck]:
    """Of the whole account. None when the role may not ask."""
    try:
        statuses = {status.instance_id: status for filters in _FILTERS for status in ec2.instance_statuses(filters)}
    except AwsError as error:
        if error.is_forbidden:
            return []
        raise
    return [failure for status in statuses.values() for failure in _failures(status)]


def _failures(status: InstanceStatus) -> Iterator[FailedCheck]:
    checks = (
        (StatusCheck.INSTANCE, "instance", status.instance_status),
        (StatusCheck.SYSTEM, "system", status.system_status),
    )
    for check, name, summary in checks:
        if since := [
            each.impaired_since for each in summary.details if each.status == "failed" and each.impaired_since
        ]:
            yield FailedCheck(status.instance_id, check, f"it fails EC2's {name} status check", min(since))
    for event in status.events:
        if event.code in _EVENT_CODES and not event.description.startswith(_OVER):
            yield FailedCheck(status.instance_id, StatusCheck.EVENT, f"EC2 has scheduled {event.code} for it")
