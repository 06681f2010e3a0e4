"""The SQS client, for the interruption queue."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from rabbet.cloud.aws.clients.ec2 import chunks
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError

_BATCH = 10
_LONGEST_WAIT_SECONDS = 20
_HIDDEN_SECONDS = 20


class Message(Struct, rename="pascal"):
    receipt_handle: str
    body: str = ""
    attributes: dict[str, str] = {}

    @property
    def sent_at(self) -> datetime | None:
        millis = self.attributes.get("SentTimestamp", "")
        return datetime.fromtimestamp(int(millis) / 1000, UTC) if millis.isdecimal() else None


class _Messages(Struct, rename="pascal"):
    messages: tuple[Message, ...] = ()


class _Url(Struct, rename="pascal"):
    queue_url: str


class _Failure(Struct, rename="pascal"):
    code: str
    sender_fault: bool = False
    message: str = ""


class _Deleted(Struct, rename="pascal"):
    failed: tuple[_Failure, ...] = ()


class Queue:
    """One SQS queue."""

    def __init__(self, session: Session, name_or_url: str) -> None:
        self._session, self._name = session, name_or_url
        self._url = name_or_url if "://" in name_or_url else ""

    def url(self) -> str:
        if not self._url:
            self._url = self._session.call("sqs", "GetQueueUrl", {"QueueName": self._name}, _Url).queue_url
        return self._url

    def receive(self, wait: timedelta) -> tuple[Message, ...]:
        request = {
            "QueueUrl": self.url(),
            "MaxNumberOfMessages": _BATCH,
            "WaitTimeSeconds": min(_LONGEST_WAIT_SECONDS, round(wait.total_seconds())),
            "MessageSystemAttributeNames": ["SentTimestamp"],
            "VisibilityTimeout": _HIDDEN_SECONDS,
        }
        return self._session.call("sqs", "ReceiveMessage", request, _Messages).messages

    def delete(self, receipts: Sequence[str]) -> None:
        failures: list[_Failure] = []
        for some in chunks(receipts, _BATCH):
            entries = [{"Id": str(index), "ReceiptHandle": receipt} for index, receipt in enumerate(some)]
            request = {"QueueUrl": self.url(), "Entries": entries}
            failures += self._session.call("sqs", "DeleteMessageBatch", request, _Deleted).failed
        # A receipt that has expired is the sender's fault, and harmless: the message comes again.
        if failure := next((each for each in failures if not each.sender_fault), None):
            raise AwsError("DeleteMessageBatch", failure.code, failure.message)
