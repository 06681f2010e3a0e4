"""Makes AWS calls: rate-limited, timed, and with every failure turned into an AwsError."""

import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import botocore.session
import msgspec
from botocore import exceptions, xform_name
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp
from msgspec import Struct

from rabbet.cloud.aws import metrics
from rabbet.cloud.aws.clients.models import model_loader
from rabbet.cloud.aws.errors import NO_ANSWER, NO_CREDENTIALS, AwsError, Cause
from rabbet.cloud.aws.optional_actions import Denials
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.kube.rate_limit import Clock, TokenBucket

T = TypeVar("T")
P = TypeVar("P", bound="Page")
Request = Mapping[str, object]

# Calls a second and burst. EC2's own default buckets, which the whole account shares, for each action.
_RATES = {"CreateTags": (10, 100), "TerminateInstances": (5, 100), "RunInstances": (2, 5), "GetProducts": (5, 10)}
_READ_RATE, _WRITE_RATE, _QUEUE_RATE = (20, 100), (5, 50), (200, 200)
_CREDENTIAL_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


class Page(Struct, rename="pascal", kw_only=True):
    """One page of a listing."""

    next_token: str | None = None


class Nothing(Struct):
    """An answer that is not read."""


def pricing_region(region: str) -> str | None:
    """The nearest of the few regions that serve the Pricing API. None in a partition without it."""
    if region.startswith("cn-"):
        return "cn-northwest-1"
    if "-gov-" in region or "-iso" in region or region.startswith("eusc-"):
        return None
    return {"ap": "ap-south-1", "eu": "eu-central-1"}.get(region.partition("-")[0], "us-east-1")


def configured_region() -> str | None:
    """As the AWS CLI finds it: from the environment, then the profile."""
    try:
        return os.environ.get("AWS_REGION") or botocore.session.get_session().get_config_variable("region") or None
    except exceptions.BotoCoreError as error:
        raise _no_credentials("configuration", error) from None


def _timestamp(value: Any) -> datetime:
    """Parses a timestamp quickly. botocore's own parser takes a third of the time of an instance listing."""
    if isinstance(value, str) and value.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    parsed: datetime = parse_timestamp(value)
    return parsed


class Session:
    """A botocore session, with its clients and a rate limit for each action."""

    def __init__(self, settings: AwsSettings, clock: Clock = time.time) -> None:
        self._settings = settings
        self.denials = Denials(clock)
        self._creating = threading.Lock()
        self._session: Any = None
        self._clients: dict[tuple[str, int], Any] = {}
        self._buckets: dict[str, TokenBucket] = {}

    @property
    def settings(self) -> AwsSettings:
        return self._settings

    def call(self, service: str, action: str, request: Request, answer: type[T], expected: Collection[str] = ()) -> T:
        """Makes one call. Errors with an `expected` code are raised like any other, but not counted."""
        if self._settings.is_read_only and not action.startswith(("Describe", "Get", "List")):
            raise AwsError(action, "ReadOnly", "observe mode changes nothing")
        self._bucket(service, action).take()
        started = time.monotonic()
        try:
            answered = self._send(service, action, request, answer)
        except AwsError as error:
            if error.is_forbidden or not (error.is_transient or error.cause is Cause.DENIED):
                self.denials.note(f"{service}:{action}", is_denied=error.is_forbidden)
            if error.code not in expected:
                metrics.count_error(action, error.code)
            if error.cause is Cause.STALE_CREDENTIALS or error.code == NO_CREDENTIALS:
                with self._creating:
                    self._session, self._clients = None, {}
            raise
        finally:
            metrics.time_call(action, time.monotonic() - started)
        self.denials.note(f"{service}:{action}", is_denied=False)
        return answered

    def call_unless(self, service: str, action: str, request: Request, *harmless: str) -> None:
        """Makes a call and ignores its answer, and the `harmless` errors that mean that its work is already done."""
        try:
            self.call(service, action, request, Nothing, harmless)
        except AwsError as error:
            if error.code not in harmless:
                raise

    def pages(
        self, service: str, action: str, request: Request, answer: type[P], key: str = "NextToken"
    ) -> Iterator[P]:
        """Every page of a listing. An empty page is not the last; only one without a token is."""
        seen: set[str] = set()
        page = self.call(service, action, request, answer)
        yield page
        while token := page.next_token:
            if token in seen:
                raise AwsError(action, NO_ANSWER, "the listing came back to a page that it had already sent")
            seen.add(token)
            page = self.call(service, action, {**request, key: token}, answer)
            yield page

    def prepare_launches(self) -> None:
        """Builds the client that CreateFleet uses, so that the first launch does not wait for it."""
        self._client("ec2", 1)

    def _send(self, service: str, action: str, request: Request, answer: type[T]) -> T:
        # A hidden retry of a launch could be refused after the first try had gone through, and pass for a clean "no".
        client = self._client(service, 1 if action == "CreateFleet" else self._settings.call_attempts)
        try:
            return msgspec.convert(getattr(client, xform_name(action))(**request), answer)
        except exceptions.ClientError as error:
            details, metadata = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
            code, message = details.get("Code") or NO_ANSWER, details.get("Message") or "no message"
            status, request_id = metadata.get("HTTPStatusCode", 0), metadata.get("RequestId", "")
            raise AwsError(action, code, message, status, request_id) from None
        except _CREDENTIAL_ERRORS as error:
            raise _no_credentials(action, error) from None
        except exceptions.ParamValidationError as error:
            raise AwsError(action, "InvalidParameter", " ".join(str(error).split())) from None
        except (exceptions.BotoCoreError, ResponseParserError, msgspec.ValidationError, OSError) as error:
            raise AwsError(action, NO_ANSWER, str(error)) from None

    def _bucket(self, service: str, action: str) -> TokenBucket:
        if action not in self._buckets:
            is_read = action.startswith(("Describe", "Get", "List"))
            usual = _QUEUE_RATE if service == "sqs" else _READ_RATE if is_read else _WRITE_RATE
            self._buckets.setdefault(action, TokenBucket(*_RATES.get(action, usual)))
        return self._buckets[action]

    def _client(self, service: str, attempts: int) -> Any:
        if client := self._clients.get((service, attempts)):
            return client
        with self._creating:
            try:
                if (service, attempts) not in self._clients:
                    self._clients[service, attempts] = self._create(service, attempts)
            except (exceptions.BotoCoreError, ValueError, OSError) as error:
                self._session = None
                raise _no_credentials(service, error) from None
            return self._clients[service, attempts]

    def _create(self, service: str, attempts: int) -> Any:
        settings = self._settings
        if self._session is None:
            self._session = botocore.session.get_session()
            self._session.register_component("data_loader", model_loader())
            self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
            # So that IRSA asks the regional STS endpoint.
            self._session.set_config_variable("region", settings.region)
        long_poll = settings.queue_wait.total_seconds() if service == "sqs" else 0
        config = Config(
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=settings.connect_timeout.total_seconds(),
            read_timeout=settings.call_timeout.total_seconds() + long_poll,
            max_pool_connections=64,
            user_agent_extra="rabbet",
        )
        region = pricing_region(settings.region) if service == "pricing" else settings.region
        return self._session.create_client(service, region_name=region, config=config)


def _no_credentials(action: str, error: Exception) -> AwsError:
    return AwsError(action, NO_CREDENTIALS, f"{error}; set up IRSA, Pod Identity or an AWS profile")
