"""Warns of user data that can be sent to a node, but that the node would not run as it was meant."""

import email
import email.errors
import re
from collections.abc import Iterator
from functools import lru_cache

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ami_aliases import image_family
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.user_data import (
    bottlerocket,
    bottlerocket_settings,
    cloud_init,
    mime,
    node_config,
    nodeadm,
    windows,
)
from rabbet.cloud.aws.user_data.bootstrap import LARGEST_BYTES, UserDataError
from rabbet.cloud.aws.user_data.formats import BLANK, Format, format_of, read_yaml
from rabbet.schema.findings import find

_NOT_POWERSHELL = re.compile(
    r"^((sudo|yum|dnf|apt-get|systemctl) |export \w+=|set -[eux]|fi\s*$|@echo off)", re.MULTILINE
)


def user_data_warnings(spec: ClassSpec) -> tuple[str, ...]:
    """Warnings about `userData`. Each continues a sentence that starts with the field's name, and ends with the fix.

    User data that cannot be sent at all has none: `check_user_data` says why.
    """
    if not spec.user_data.strip(BLANK) or len(spec.user_data) > LARGEST_BYTES:
        return ()
    return _warnings(spec.user_data, spec.family, image_family(spec), spec.kubelet)


@lru_cache(maxsize=64)
def _warnings(text: str, family: Family, image: Family, kubelet: Kubelet) -> tuple[str, ...]:
    if family is Family.CUSTOM:
        found = _custom(text, image)
    elif family is Family.BOTTLEROCKET:
        found = _bottlerocket(text, kubelet)
    elif family.is_windows:
        found = _powershell(windows.own_script(text))
    else:
        # What stands before the first line is taken off when the text is merged.
        found = _linux(text.lstrip(BLANK), family, kubelet)
    try:
        return tuple(dict.fromkeys(found))
    except (UserDataError, RecursionError):
        return ()


def _linux(text: str, family: Family, kubelet: Kubelet) -> Iterator[str]:
    if mime.is_mime(text):
        yield from cloud_init.mime_warnings(text, family)
    elif family is Family.AL2023 and nodeadm.is_node_config(text) and format_of(text) in (None, Format.NODE_CONFIG):
        yield from node_config.warnings(text)
    elif _has_content(text) or mime.type_by_first_line(text):
        yield from cloud_init.text_warnings(text, family)
    for config in nodeadm.own_configs(text) if family is Family.AL2023 else ():
        yield from node_config.overridden(config, kubelet)


def _has_content(text: str) -> bool:
    return any(line.strip()[:1] not in ("", "#") for line in text.splitlines())


def _bottlerocket(text: str, kubelet: Kubelet) -> Iterator[str]:
    document = bottlerocket.parse(text)
    if "settings" not in document and (kind := format_of(text)) not in (None, Format.BOTTLEROCKET):
        yield f"is {kind}, and Bottlerocket reads only TOML settings; use a bootstrap container to run commands"
        return
    for name, fix in bottlerocket_settings.drop_unknown(document):
        yield f"has {name}, an unknown setting that is left out; {fix}"
    yield from bottlerocket_settings.warnings(document)
    if find(document, ("settings", "kubernetes", "max-pods")) not in (None, kubelet.max_pods):
        yield "sets max-pods, which Rabbet replaces; set the EC2NodeClass's spec.kubelet.maxPods"
    if find(document, ("settings", "kubernetes", "node-taints")):
        yield "sets node-taints, which Rabbet replaces; set the NodePool's taints or startupTaints"


def _powershell(script: str) -> Iterator[str]:
    # A here-string holds a file that the script writes.
    code = re.split(r"@['\"]\s*$", script, maxsplit=1, flags=re.MULTILINE)[0]
    kind = None if re.match(r"#!.*(pwsh|powershell)", code) else format_of(code)
    if kind is Format.BASE64:
        yield cloud_init.NO_BASE64
    elif re.search(r"^[ \t]*<(script|persist|detach|runAsLocalSystem|powershellArguments)>", code, re.I | re.M):
        yield "has EC2Launch tags, but goes inside a <powershell> block, where they fail; give only PowerShell"
    elif kind or _NOT_POWERSHELL.search(code):
        yield f"is {kind or 'a script for another shell'}, but Windows nodes run it as PowerShell; rewrite it"
    elif re.search(r"^exit\b.*\Z", script, re.IGNORECASE | re.MULTILINE):
        yield "ends with exit, so the command that joins the cluster after it does not run; remove that line"


def _custom(text: str, image: Family) -> Iterator[str]:
    """Warnings for the Custom family, whose user data is sent unchanged.

    Unless an alias names the image, any format may be right, so the text is checked as the format that it looks like.
    """
    kind = format_of(text)
    if kind is Format.BASE64:
        yield cloud_init.NO_BASE64
    elif image is Family.BOTTLEROCKET or (image is Family.CUSTOM and kind is Format.BOTTLEROCKET):
        yield from _custom_toml(text)
    elif image.is_windows or (image is Family.CUSTOM and kind in (Format.WINDOWS, Format.EC2_LAUNCH)):
        if kind is not Format.EC2_LAUNCH and not re.search(r"<(powershell|script)>.*</\1>", text, re.I | re.DOTALL):
            yield "is not between <powershell> and </powershell>, so EC2Launch does not run it; add both tags"
    elif mime.is_mime(text):
        yield from _custom_mime(text, image)
    elif kind is Format.NODE_CONFIG and image in (Family.CUSTOM, Family.AL2023):
        yield from node_config.warnings(text)
    elif _has_content(text) and (kind or image is not Family.CUSTOM or not _is_structured(text)):
        yield from cloud_init.text_warnings(text, image)


def _is_structured(text: str) -> bool:
    """Whether the text is XML, JSON or YAML, as the configuration of Ignition, Talos and others is."""
    return text.lstrip(BLANK).startswith(("<", "[", "{")) or isinstance(next(iter(read_yaml(text) or ()), None), dict)


def _custom_toml(text: str) -> Iterator[str]:
    try:
        document = bottlerocket.parse(text)
    except UserDataError:
        yield "is not valid TOML, so Bottlerocket does not boot; correct it"
        return
    for name, fix in bottlerocket_settings.drop_unknown(document):
        yield bottlerocket_settings.stops_boot(name, fix)
    yield from bottlerocket_settings.warnings(document)


def _custom_mime(text: str, image: Family) -> Iterator[str]:
    if text != text.lstrip(BLANK):
        yield "has a blank or a byte order mark before its MIME headers, so it is not read as MIME; remove that"
        return
    try:
        mime.user_parts(text)
    except UserDataError as error:
        yield str(error)
        return
    message = email.message_from_string(text)
    types = {each.get_content_type() for each in mime.leaves(message)}
    if "mime-version:" not in text[:4096].lower() and types != {mime.NODE_CONFIG}:
        yield "has no MIME-Version header, so cloud-init does not read it as MIME; start with MIME-Version: 1.0"
    is_open = any(isinstance(each, email.errors.CloseBoundaryNotFoundDefect) for each in message.defects)
    if is_open and mime.NODE_CONFIG in types:
        yield 'has no closing boundary, so nodeadm cannot read it; with boundary="B", end it with a line --B--'
    yield from cloud_init.mime_warnings(text, image)
