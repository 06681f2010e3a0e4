"""Warns of the user data that cloud-init and nodeadm would skip or fail on. Neither says so outside the node."""

import email
import email.errors
import re
from collections import Counter
from collections.abc import Iterator
from email.message import Message

from rabbet.cloud.aws.api.ec2nodeclass import Family
from rabbet.cloud.aws.user_data import mime, node_config
from rabbet.cloud.aws.user_data.formats import BLANK, Format, format_of, key_name, misspelt, read_yaml
from rabbet.schema.findings import closest

_SCRIPTS = (mime.SHELL, *(f"{mime.SHELL}-per-{when}" for when in ("boot", "instance", "once")))
_TYPES = sorted({*mime.TYPES_BY_FIRST_LINE.values(), *_SCRIPTS, mime.NODE_CONFIG})
_UNTYPED = ("text/plain", "text/x-not-multipart")
_HEADERS = ("content-", "mime-version", "merge-type", "x-", "launch-index", "number-attachments")
# As strict as nodeadm, which gives up on the whole user data at one bad Content-Type.
_CONTENT_TYPE = re.compile(r'[\w.+-]+(/[\w.+-]+)?(\s*;\s*[\w*-]+\s*=\s*("[^"]*"|[^\s()<>@,;:\\"/\[\]?=]+))*\s*;?')
_STRAY_BOUNDARY = re.compile(r"^[ \t]*-\S+[ \t]*\r?\n[ \t]*(Content-Type|MIME-Version):|^--\S+--\s*\Z", re.I | re.M)
_EMBEDDED = re.compile(r"^(apiVersion: *node\.eks\.aws/|Content-Type: *multipart/|#cloud-config\s*$)", re.MULTILINE)
_CLOUD_CONFIG_KEYS = frozenset(
    (
        *("bootcmd", "runcmd", "write_files", "packages", "package_update", "package_upgrade", "user", "users"),
        *("groups", "mounts", "disk_setup", "fs_setup", "ssh_authorized_keys", "yum_repos", "timezone"),
    )
)
NO_BASE64 = "is base64, which the node does not decode; give the plain text, as Rabbet encodes it for EC2"


def text_warnings(text: str, family: Family) -> Iterator[str]:
    """Warnings for user data that is not MIME, in which the first line says what the rest is."""
    if content_type := mime.type_by_first_line(text.lstrip()):
        yield from _body_warnings(content_type, text, family)
    else:
        yield _unrecognised(text, family)


def mime_warnings(text: str, family: Family) -> Iterator[str]:
    """Warnings for MIME user data. `family` is that of the image, and Custom if it is not known."""
    message = email.message_from_string(text)
    for each in filter(Message.is_multipart, message.walk()):
        if _lacks_blank_line(each, check_names=False):
            yield "has no blank line after its MIME headers; add one"
        if format_of(each.preamble or ""):
            yield "has text before its first boundary line, which the node skips; open that part with the boundary"
        if (each.epilogue or "").strip():
            yield "has text after its closing boundary, which the node skips; end only the last boundary line with --"
    parts = mime.leaves(message)
    outermost = message.get_payload() if message.is_multipart() else [message]
    has_handler = any(mime.type_by_first_line(mime.body(each)) == "text/part-handler" for each in parts)
    has_handler |= any(each.get_content_type() == "text/part-handler" for each in parts)
    for number, part in enumerate(parts, start=1):
        if part.get_content_type() == mime.NODE_CONFIG and part not in outermost:
            yield f"part {number} is in a nested multipart, where nodeadm does not look; move it to the outer one"
        yield from (f"part {number} {each}" for each in _part_warnings(part, family, has_handler))
    names = Counter(each.get_filename() for each in parts if each.get_content_type() == mime.SHELL)
    if any(name and count > 1 for name, count in names.items()):
        yield "has scripts with the same filename, and only the last of them runs; give each its own"
    yield from _replaced_keys(parts)


def _lacks_blank_line(part: Message, *, check_names: bool = True) -> bool:
    """Whether no blank line follows the headers. Lines such as `kind: NodeConfig` pass for headers with the parser."""
    is_noticed = any(isinstance(each, email.errors.MissingHeaderBodySeparatorDefect) for each in part.defects)
    return is_noticed or (check_names and not all(name.lower().startswith(_HEADERS) for name in part))


def _part_warnings(part: Message, family: Family, has_handler: bool) -> Iterator[str]:
    content_type, body = part.get_content_type(), mime.body(part)
    # The cloud-init of AL2 is too old to look at the first line of a part that is typed as a script.
    if content_type in _UNTYPED or (content_type == mime.SHELL and family is not Family.AL2):
        content_type = mime.type_by_first_line(body.lstrip()) or content_type
    if _lacks_blank_line(part):
        yield "has no blank line after its headers, so its first lines can be taken for headers; add one"
    elif not body.strip():
        return
    elif family is Family.AL2023 and not _CONTENT_TYPE.fullmatch(str(part.get("Content-Type", "a")).strip()):
        yield "has a Content-Type that nodeadm cannot parse, so the node does not join; check its quotes and semicolons"
    elif mime.is_mime(body):
        yield "has headers below a blank line, where they count as its text; put them right under the boundary line"
    elif _STRAY_BOUNDARY.search(body) and (content_type not in _SCRIPTS or "<<" not in body):
        yield "runs on past a line that is not the declared boundary; make it match boundary= in the first Content-Type"
    elif content_type in _TYPES:
        yield from _body_warnings(content_type, body, family)
    elif content_type in _UNTYPED and format_of(body) is Format.CLOUD_CONFIG:
        yield f"is not typed as cloud-config, so the node skips it; give it Content-Type: {mime.CLOUD_CONFIG}"
    elif content_type in _UNTYPED:
        yield _unrecognised(body, family)
    elif not has_handler and not re.search("gzip|gunzip|compress", content_type):
        meant = mime.NODE_CONFIG if format_of(body) is Format.NODE_CONFIG else mime.type_by_first_line(body.lstrip())
        yield f"has a Content-Type that the node skips; use {meant or closest(content_type, _TYPES) or mime.SHELL}"


def _body_warnings(content_type: str, body: str, family: Family) -> Iterator[str]:
    if content_type == mime.NODE_CONFIG and family in (Family.AL2, Family.UBUNTU):
        yield _unrecognised(body, family)
    elif content_type == mime.NODE_CONFIG:
        yield from node_config.warnings(body)
    elif content_type in _SCRIPTS:
        yield from _script_warnings(body, family)
    elif content_type == mime.CLOUD_CONFIG:
        yield from _cloud_config_warnings(body)
    # AWS documents boothooks without #! for AL2.
    elif content_type == "text/cloud-boothook" and family is not Family.AL2:
        yield from _script_warnings(body.removeprefix("#cloud-boothook").lstrip(), family)


def _unrecognised(text: str, family: Family) -> str:
    match kind := format_of(text):
        case Format.BASE64:
            return NO_BASE64
        case Format.SCRIPT:
            return "has text, a blank or a byte order mark before #!, so the script does not run; put #! first"
        case Format.MIME:
            return "has text before its MIME headers, so it is not read as MIME; start with MIME-Version: 1.0"
        case Format.CLOUD_CONFIG:
            return "is not read as cloud-config; make its first line exactly #cloud-config"
        case Format.NODE_CONFIG if family not in (Family.AL2, Family.UBUNTU):
            return f"is a NodeConfig that nodeadm does not see; make it a MIME part of type {mime.NODE_CONFIG}"
        case None:
            return "has no #! line, which cloud-init needs to run a script; start it with #!/bin/bash"
    return f"is {kind}, which {family} nodes do not read; write a script, or change the image family"


def _script_warnings(script: str, family: Family) -> Iterator[str]:
    if not script.startswith("#!"):
        if any(line.strip(BLANK)[:1] not in ("", "#") for line in script.splitlines()):
            yield _unrecognised(script, family)
        return
    program, argument = (*script[2:].partition("\n")[0].strip().split(maxsplit=1), "", "")[:2]
    # Linux passes the rest of the line as one argument.
    takes = {"sh": r"([-+]\S*)?", "bash": r"([-+]\S*)?", "env": r"\S+|-S.*"}.get(program.rpartition("/")[2], ".*")
    if not re.fullmatch(r"/[\w./+-]+", program) or not re.fullmatch(takes, argument):
        yield "has a #! line that Linux cannot run; give it a full path and at most one option, on a line of its own"
    # Inside a here-document or quotes, it is a file that the script writes.
    before = script[: found.start()] if (found := _EMBEDDED.search(script)) else ""
    if before and "<<" not in before and not (before.count("'") % 2 or before.count('"') % 2):
        yield "goes on in another format after the script, which the shell cannot run; give each its own MIME part"
    if family is Family.AL2023 and re.search(r"^(sudo +)?/etc/eks/bootstrap\.sh", script, re.MULTILINE):
        yield "calls /etc/eks/bootstrap.sh, which does not work on AL2023; put those settings in a NodeConfig"


def _cloud_config_warnings(text: str) -> Iterator[str]:
    documents = read_yaml(text)
    first_line = text.lstrip(BLANK).partition("\n")[0]
    if first_line.startswith("#!"):
        yield f"is a script that is typed as cloud-config, so it does not run; use Content-Type: {mime.SHELL}"
    elif documents is None or len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        yield "is not one valid YAML mapping, so cloud-init skips this cloud-config; correct it"
    elif not documents and ":" in first_line:
        yield "is all on the #cloud-config line, which is a comment; keep its line breaks with `userData: |`"
    elif documents and isinstance(config := documents[0], dict):
        if config.get("kind") == node_config.KIND:
            yield f"is a NodeConfig that is typed as cloud-config; make it a MIME part of type {mime.NODE_CONFIG}"
        for key, guess in misspelt(config, _CLOUD_CONFIG_KEYS).items():
            yield f"has {key_name(key)}, which cloud-init ignores; did you mean `{guess}`?"


def _replaced_keys(parts: list[Message]) -> Iterator[str]:
    seen: set[str] = set()
    for number, part in enumerate(parts, start=1):
        documents = read_yaml(mime.body(part)) if part.get_content_type() == mime.CLOUD_CONFIG else None
        if documents and isinstance(config := documents[0], dict):
            if not ("Merge-Type" in part or "X-Merge-Type" in part or {"merge_how", "merge_type"} & config.keys()):
                for key in sorted(seen & config.keys()):
                    yield f"part {number} replaces the {key_name(key)} of an earlier part; join them, or set merge_how"
            seen |= config.keys()
