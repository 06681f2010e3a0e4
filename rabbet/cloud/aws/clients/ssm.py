"""The SSM client, for the parameters that name images."""

from msgspec import Struct

from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError

_MISSING = ("ParameterNotFound", "ParameterVersionNotFound")


class _Parameter(Struct, rename="pascal"):
    value: str = ""


class _Answer(Struct, rename="pascal"):
    parameter: _Parameter


def parameter(session: Session, name: str) -> str | None:
    try:
        return session.call("ssm", "GetParameter", {"Name": name}, _Answer, _MISSING).parameter.value
    except AwsError as error:
        if error.code in _MISSING:
            return None
        raise
