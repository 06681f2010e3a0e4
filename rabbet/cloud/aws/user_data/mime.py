"""MIME multipart user data, the same bytes for the same input so that launch templates can be named by content."""

import email
import email.errors
from collections.abc import Sequence

from rabbet.cloud.aws.user_data.bootstrap import UserDataError

SHELL = "text/x-shellscript"
_TYPES_BY_FIRST_LINE = {"#!": SHELL, "#cloud-config": "text/cloud-config", "#cloud-boothook": "text/cloud-boothook"}
_BROKEN = (
    email.errors.NoBoundaryInMultipartDefect,
    email.errors.StartBoundaryNotFoundDefect,
    email.errors.MultipartInvariantViolationDefect,
)


def part(content_type: str, text: str) -> str:
    charset = "us-ascii" if text.isascii() else "utf-8"
    header = f'{content_type}; charset="{charset}"' if content_type.startswith("text/") else content_type
    return f"Content-Type: {header}\n\n{text}"


def user_parts(text: str, other_type: str = SHELL) -> list[str]:
    """The parts of the user's text. Text that is not MIME is one part, typed by its first line or as `other_type`."""
    start = text.lstrip("\ufeff \t\r\n")
    if not start:
        return []
    if not start.lower().startswith(("mime-version:", "content-type:")):
        return [
            part(
                next((kind for line, kind in _TYPES_BY_FIRST_LINE.items() if start.startswith(line)), other_type), start
            )
        ]
    try:
        message = email.message_from_string(start)
        if any(isinstance(defect, _BROKEN) for each in message.walk() for defect in each.defects):
            raise UserDataError(
                'it starts as MIME, but has no part that opens with its boundary; with boundary="B", '
                "put a line --B before each part and --B-- after the last"
            )
        payload = message.get_payload()
        parts = payload if message.get_content_maintype() == "multipart" and isinstance(payload, list) else [message]
        return [each if isinstance(each, str) else each.as_string() for each in parts]
    except (email.errors.MessageError, RecursionError):
        raise UserDataError("it starts as MIME, but its headers cannot be read; check them") from None


def multipart(parts: Sequence[str]) -> str:
    boundary = "//"
    while any(f"--{boundary}" in each for each in parts):
        boundary += "="
    body = "".join(f"--{boundary}\n{each}\n" for each in parts)
    return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{boundary}"\n\n{body}--{boundary}--\n'
