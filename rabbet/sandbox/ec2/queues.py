"""SQS standard queues on the simulation's clock, and the EventBridge events that reach them."""

import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from rabbet.sandbox.ec2.account import QUEUE_NAME, REGION
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, Request, timestamp

RETENTION_SECONDS = 300
_DEFAULT_VISIBILITY_SECONDS = 30


@dataclass
class _Message:
    id: str
    body: str
    sent_at: float
    hidden_until: float = 0
    receives: int = 0

    @property
    def digest(self) -> str:
        return hashlib.md5(self.body.encode(), usedforsecurity=False).hexdigest()


def queue_name(params: Document) -> str:
    return str(params.get("QueueName") or params.get("QueueUrl", "").rpartition("/")[2])


class Queues:
    """The account's SQS queues."""

    def __init__(self, clock: Callable[[], float], account_id: str, on_send: Callable[[], None]) -> None:
        self._clock = clock
        self._account_id = account_id
        self._on_send = on_send
        self._queues: dict[str, dict[str, _Message]] = {QUEUE_NAME: {}}

    def publish(self, detail_type: str, instance_id: str, detail: Document) -> None:
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": detail_type,
            "source": "aws.ec2",
            "account": self._account_id,
            "time": timestamp(self._clock()).replace(".000", ""),
            "region": REGION,
            "resources": [f"arn:aws:ec2:{REGION}:{self._account_id}:instance/{instance_id}"],
            "detail": {"instance-id": instance_id, **detail},
        }
        self.send(json.dumps(event))

    def send(self, body: str, name: str = QUEUE_NAME) -> _Message:
        message = _Message(str(uuid.uuid4()), body, self._clock())
        self.messages(name)[message.id] = message
        self._on_send()
        return message

    def messages(self, name: str = QUEUE_NAME) -> dict[str, _Message]:
        if name not in self._queues:
            raise AwsError("QueueDoesNotExist", "The specified queue does not exist.")
        queue, oldest_kept = self._queues[name], self._clock() - RETENTION_SECONDS
        while queue and (first := next(iter(queue.values()))).sent_at < oldest_kept:
            del queue[first.id]
        return queue

    def has_visible(self, name: str) -> bool:
        now = self._clock()
        return any(message.hidden_until <= now for message in self.messages(name).values())

    def answer(self, request: Request) -> Document:
        params, name = request.params, queue_name(request.params)
        if request.action == "CreateQueue":
            self._queues.setdefault(name, {})
        if request.action == "ListQueues":
            return {"QueueUrls": [self._url(request, name) for name in self._queues]}
        queue = self.messages(name)
        match request.action:
            case "CreateQueue" | "GetQueueUrl":
                return {"QueueUrl": self._url(request, name)}
            case "SendMessage":
                message = self.send(params["MessageBody"], name)
                return {"MessageId": message.id, "MD5OfMessageBody": message.digest}
            case "ReceiveMessage":
                return self._receive(queue, params)
            case "DeleteMessage":
                queue.pop(params["ReceiptHandle"].partition("#")[0], None)
                return {}
            case "DeleteMessageBatch":
                return self._delete_batch(queue, params.get("Entries", []))
            case "PurgeQueue":
                queue.clear()
                return {}
            case "GetQueueAttributes":
                return {"Attributes": self._attributes(name)}
        raise AwsError("UnsupportedOperation", f"The sandbox does not simulate {request.action}")

    def _url(self, request: Request, name: str) -> str:
        return f"http://{request.headers['host']}/{self._account_id}/{name}"

    def _attributes(self, name: str) -> Document:
        hidden = [message.hidden_until > self._clock() for message in self.messages(name).values()]
        return {
            "QueueArn": f"arn:aws:sqs:{REGION}:{self._account_id}:{name}",
            "ApproximateNumberOfMessages": str(hidden.count(False)),
            "ApproximateNumberOfMessagesNotVisible": str(hidden.count(True)),
        }

    def _delete_batch(self, queue: dict[str, _Message], entries: list[Document]) -> Document:
        if not 1 <= len(entries) <= 10:
            raise AwsError("TooManyEntriesInBatchRequest" if entries else "EmptyBatchRequest", "Send 1 to 10 entries.")
        for entry in entries:
            queue.pop(entry["ReceiptHandle"].partition("#")[0], None)
        return {"Successful": [{"Id": entry["Id"]} for entry in entries], "Failed": []}

    def _receive(self, queue: dict[str, _Message], params: Document) -> Document:
        now, most = self._clock(), params.get("MaxNumberOfMessages", 1)
        if not 1 <= most <= 10 or not 0 <= params.get("WaitTimeSeconds", 0) <= 20:
            raise AwsError("InvalidParameterValue", "MaxNumberOfMessages is 1 to 10, and WaitTimeSeconds 0 to 20.")
        views = []
        for message in islice((message for message in queue.values() if message.hidden_until <= now), most):
            message.hidden_until = now + params.get("VisibilityTimeout", _DEFAULT_VISIBILITY_SECONDS)
            message.receives += 1
            views.append(
                {
                    "MessageId": message.id,
                    "ReceiptHandle": f"{message.id}#{message.receives}",
                    "MD5OfBody": message.digest,
                    "Body": message.body,
                    "Attributes": {
                        "SentTimestamp": str(int(message.sent_at * 1000)),
                        "ApproximateReceiveCount": str(message.receives),
                    },
                }
            )
        return {"Messages": views} if views else {}
