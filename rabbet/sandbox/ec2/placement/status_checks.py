"""An instance's status checks and scheduled events, as the faults that cover it make them."""

from collections.abc import Iterator

from rabbet.sandbox.ec2.faults import ActiveFault, FaultList
from rabbet.sandbox.ec2.instances import Host
from rabbet.sandbox.ec2.protocol.wire import Document

_SUMMARIES = {"instance": "InstanceStatus", "system": "SystemStatus", "ebs": "AttachedEbsStatus"}
_FAILING_SECONDS, _NOTICE_SECONDS = 120, 14 * 86_400


def status_of(host: Host, faults: FaultList) -> Document:
    """Its part of an item of DescribeInstanceStatus."""
    failed_since = {
        entry.fault.check or "instance": entry.at - (_FAILING_SECONDS if (ago := entry.fault.seconds) is None else ago)
        for entry in _covering(host, faults, "status-check")
    }
    events = [
        {
            "InstanceEventId": f"instance-event-{entry.id:017x}",
            "Code": entry.fault.code or "instance-retirement",
            "Description": "[Completed] " * (entry.fault.seconds == 0) + "The instance's host needs maintenance",
            "NotBefore": entry.at + (_NOTICE_SECONDS if entry.fault.seconds is None else entry.fault.seconds),
        }
        for entry in _covering(host, faults, "scheduled-event")
    ]
    return {"Events": events or None} | {name: _summary(failed_since.get(check)) for check, name in _SUMMARIES.items()}


def _covering(host: Host, faults: FaultList, kind: str) -> Iterator[ActiveFault]:
    # Later instances are spared, or each replacement would fail in its turn.
    return (entry for entry in faults.matching(kind, **host.facts) if host.record.launched_at <= entry.at)


def _summary(failed_since: float | None) -> Document:
    status, result = ("ok", "passed") if failed_since is None else ("impaired", "failed")
    return {"Status": status, "Details": [{"Name": "reachability", "Status": result, "ImpairedSince": failed_since}]}
