"""AWS's wire formats, driven by botocore's service models.

moto's own codecs visit every member that a shape could have. These visit only what is there, which is what makes a
listing of 1,000 instances cheap.
"""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import botocore.session

Document = Mapping[str, Any]
"""A request's parameters or a result, keyed as boto3 keys them."""

XML_SERVICES = ("ec2", "iam", "sts")


class AwsError(Exception):
    """An error to answer an AWS call with."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status


@dataclass(frozen=True)
class Request:
    service: str
    region: str
    key_id: str
    action: str
    params: Document
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


def new_id(prefix: str) -> str:
    return f"{prefix}-0{uuid.uuid4().hex[-16:]}"


def tag_list(tags: Mapping[str, str]) -> list[Document]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_map(tags: list[Document] | None) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags or ()}


def tags_by_resource(params: Document) -> dict[str, dict[str, str]]:
    return {spec.get("ResourceType", ""): tag_map(spec.get("Tags")) for spec in params.get("TagSpecifications", ())}


@cache
def service_model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(service)


def read_request(method: str, path: str, headers: Mapping[str, str], body: bytes) -> Request:
    """`headers` has lower-case names. The signature's scope names the service; the signature is not checked."""
    scope = headers.get("authorization", "").partition("Credential=")[2].partition(",")[0].split("/")
    if len(scope) != 5:
        raise AwsError("AuthFailure", "The request is not signed", 401)
    key_id, _, region, service, _ = scope
    params: Document
    if service in XML_SERVICES:
        form = dict(parse_qsl(body.decode() or path.partition("?")[2], keep_blank_values=True))
        action = form.get("Action", "")
        params = _read_form(service, action, form)
    elif service == "eks" and method == "GET" and path.startswith("/clusters/") and path.count("/") == 2:
        action, params = "DescribeCluster", {"name": path.rpartition("/")[2]}
    elif service == "arc-zonal-shift":
        action, params = _read_zonal_shift_call(method, path, body)
    elif "x-amz-target" in headers:
        action, params = headers["x-amz-target"].rpartition(".")[2], json.loads(body or b"{}")
    else:
        action, params = f"{method} {path}", {}
    return Request(service, region, key_id, action, params, method, path, headers, body)


def _read_zonal_shift_call(method: str, path: str, body: bytes) -> tuple[str, Document]:
    match method, *path.split("/", 2)[1:]:
        case "GET", "managedresources", resource:
            return "GetManagedResource", {"resourceIdentifier": unquote(resource)}
        case "POST", "zonalshifts":
            return "StartZonalShift", json.loads(body or b"{}")
        case "DELETE", "zonalshifts", shift_id:
            return "CancelZonalShift", {"zonalShiftId": shift_id}
    return f"{method} {path}", {}


def _read_form(service: str, action: str, form: Mapping[str, str]) -> Document:
    model = service_model(service)
    if action not in model.operation_names:
        raise AwsError("InvalidAction", f"The action {action} is not valid for this web service.")
    tree: dict[str, Any] = {}
    for key, value in form.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    shape = model.operation_model(action).input_shape
    return _typed(shape, tree) if shape else {}


@cache
def _members_by_form_name(shape: Any) -> dict[str, tuple[str, Any]]:
    members = {}
    for name, member in shape.members.items():
        given = member.serialization.get("queryName") or member.serialization.get("name", name)
        members[given[0].upper() + given[1:]] = (name, member)
    return members


def _typed(shape: Any, node: Any) -> Any:
    match shape.type_name:
        case "structure":
            members = _members_by_form_name(shape)
            return {members[key][0]: _typed(members[key][1], value) for key, value in node.items() if key in members}
        case "list":
            items = node.get("member", node) if node else {}
            return [_typed(shape.member, items[index]) for index in sorted(items, key=int)]
        case "integer" | "long":
            return int(node)
        case "double" | "float":
            return float(node)
        case "boolean":
            return node == "true"
    return node


def write_result(request: Request, result: Document) -> Response:
    request_id = str(uuid.uuid4())
    if request.service not in XML_SERVICES:
        return Response(200, json.dumps(result).encode(), _json_headers(request_id))
    shape = service_model(request.service).operation_model(request.action).output_shape
    inner = _xml(shape, result) if shape else "<return>true</return>"
    if request.service == "ec2":
        inner = f"<requestId>{request_id}</requestId>{inner}"
    else:
        inner = f"<{request.action}Result>{inner}</{request.action}Result>"
    body = f"<{request.action}Response>{inner}</{request.action}Response>"
    return Response(200, body.encode(), {"Content-Type": "text/xml", "x-amzn-RequestId": request_id})


def _xml(shape: Any, value: Any) -> str:
    match shape.type_name:
        case "structure":
            parts = []
            for name, item in value.items():
                if item is not None:
                    member = shape.members[name]
                    tag = member.serialization.get("name", name)
                    parts.append(f"<{tag}>{_xml(member, item)}</{tag}>")
            return "".join(parts)
        case "list":
            tag = shape.member.serialization.get("name", "member")
            return "".join(f"<{tag}>{_xml(shape.member, item)}</{tag}>" for item in value)
        case "boolean":
            return "true" if value else "false"
        case "timestamp":
            return timestamp(value)
    return escape(str(value))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def write_error(service: str, error: AwsError) -> Response:
    request_id = str(uuid.uuid4())
    if service not in XML_SERVICES:
        headers = {**_json_headers(request_id), "x-amzn-ErrorType": error.code}
        if error.code == "QueueDoesNotExist":
            headers["x-amzn-query-error"] = "AWS.SimpleQueueService.NonExistentQueue;Sender"
        return Response(error.status, json.dumps({"__type": error.code, "message": error.message}).encode(), headers)
    detail = f"<Error><Code>{escape(error.code)}</Code><Message>{escape(error.message)}</Message></Error>"
    if service == "ec2":
        body = f"<Response><Errors>{detail}</Errors><RequestID>{request_id}</RequestID></Response>"
    else:
        body = f"<ErrorResponse>{detail}<RequestId>{request_id}</RequestId></ErrorResponse>"
    return Response(error.status, body.encode(), {"Content-Type": "text/xml"})


def _json_headers(request_id: str) -> dict[str, str]:
    return {"Content-Type": "application/x-amz-json-1.1", "x-amzn-RequestId": request_id}


def error_code(response: Response) -> str:
    """The code in an answer that moto wrote, or nothing if it is a success."""
    found = re.search(rb'(?:<Code>|"__type": *")([^<"]+)', response.body) if response.status >= 300 else None
    return found[1].decode() if found else ""
