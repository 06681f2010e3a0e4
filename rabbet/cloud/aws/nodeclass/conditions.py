"""A NodeClass's conditions, from what a lookup found or from its stored status."""

from collections.abc import Callable
from typing import TypeVar

from rabbet.api.meta import FALSE, UNKNOWN, Condition, find_condition
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.errors import AwsError, Cause
from rabbet.cloud.provider import ClassContext

T = TypeVar("T")


def stored_condition(context: ClassContext, node_class: EC2NodeClass, type: str) -> Condition | None:
    """The stored condition of that type, unless it is about an earlier spec."""
    found = find_condition(context.conditions, type)
    is_current = found and found.observed_generation in (0, node_class.meta.generation)
    return Condition(type, found.status, found.reason, found.message) if found and is_current else None


def failed(type: str, error: AwsError) -> Condition:
    reason = "AccessDenied" if error.cause is Cause.DENIED else "LookupFailed"
    return Condition(type, UNKNOWN if error.is_transient else FALSE, reason, str(error))


def found_by(
    type: str, find: Callable[[], tuple[T, ...]], reason: str, message: str
) -> tuple[tuple[T, ...], Condition]:
    try:
        found = find()
    except AwsError as error:
        return (), failed(type, error)
    return found, Condition.met(type) if found else Condition(type, FALSE, reason, message)
