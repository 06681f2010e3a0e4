"""MIME multipart user data, the same bytes for the same input so that launch templates can be named by content."""

import email
import email.errors
from collections.abc import Sequence
from email.message import Message

from rabbet.cloud.aws.user_data.bootstrap import UserDataError
from rabbet.cloud.aws.user_data.formats import BLANK

SHELL = "text/x-shellscript"
CLOUD_CONFIG = "text/cloud-config"
NODE_CONFIG = "application/node.eks.aws"
TYPES_BY_FIRST_LINE = {
    "#!": SHELL,
    "#cloud-config-archive": "text/cloud-config-archive",
    "#cloud-config-jsonp": "text/cloud-config-jsonp",
    "#cloud-config": CLOUD_CONFIG,
    "#cloud-boothook": "text/cloud-boothook",
    "#include-once": "text/x-include-once-url",
    "#include": "text/x-include-url",
    "#part-handler": "text/part-handler",
    "## template: jinja": "text/jinja2",
}
"""As cloud-init tells them apart. The first that matches counts."""
_BROKEN = (
    email.errors.NoBoundaryInMultipartDefect,
    email.errors.StartBoundaryNotFoundDefect,
    email.errors.MultipartInvariantViolationDefect,
)


def is_mime(text: str) -> bool:
    return text.lstrip(BLANK).lower().startswith(("mime-version:", "content-type:"))


def type_by_first_line(text: str) -> str | None:
    return next((kind for line, kind in TYPES_BY_FIRST_LINE.items() if text[: len(line)].lower() == line), None)


def leaves(message: Message) -> list[Message]:
    return [each for each in message.walk() if not each.is_multipart()]


def body(leaf: Message) -> str:
    """A part's body, with its transfer encoding undone."""
    is_encoded = str(leaf.get("Content-Transfer-Encoding")).lower() in ("base64", "quoted-printable")
    payload = leaf.get_payload(decode=True) if is_encoded else leaf.get_payload()
    return payload.decode(errors="replace") if isinstance(payload, bytes) else str(payload)


def part(content_type: str, text: str) -> str:
    charset = "us-ascii" if text.isascii() else "utf-8"
    header = f'{content_type}; charset="{charset}"' if content_type.startswith("text/") else content_type
    return f"Content-Type: {header}\n\n{text}"


def user_parts(text: str, other_type: str = SHELL) -> list[str]:
    """The parts of the user's text. Text that is not MIME is one part, typed by its first line or as `other_type`."""
    start = text.lstrip(BLANK)
    if not start:
        return []
    if not is_mime(start):
        return [part(type_by_first_line(start) or other_type, start)]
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
