"""The part of the account that moto keeps: networks and IAM, seeded for one cluster, and every call left unanswered."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from botocore.awsrequest import AWSPreparedRequest
from botocore.compat import HTTPHeaders
from moto.core.botocore_stubber import BotocoreStubber
from moto.ec2.models import ec2_backends
from moto.iam.models import iam_backends

from rabbet.sandbox.ec2.account import (
    CLUSTER_NAME,
    DISCOVERY_TAGS,
    NODE_INSTANCE_PROFILE,
    NODE_ROLE,
    REGION,
    ZONE_IDS,
)
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, Request, Response

# moto's state is global, so each simulation in a process gets an account of its own.
_ACCOUNT_IDS = itertools.count(123456789012)
_EC2_TRUST = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}


class MotoAccount:
    """One moto account."""

    def __init__(self) -> None:
        self.id = str(next(_ACCOUNT_IDS))
        self.ec2: Any = ec2_backends[self.id][REGION]
        self.iam: Any = iam_backends[self.id]["aws"]
        self.vpc_id: str = self.ec2.create_vpc("10.0.0.0/16").id
        for index, zone in enumerate(ZONE_IDS):
            subnet = self.ec2.create_subnet(self.vpc_id, f"10.0.{index * 32}.0/19", availability_zone=zone)
            self.ec2.create_tags([subnet.id], {**DISCOVERY_TAGS, "Name": f"{CLUSTER_NAME}-private-{zone}"})
        group = self.ec2.create_security_group(f"{CLUSTER_NAME}-nodes", "Nodes of the cluster", self.vpc_id)
        self.ec2.create_tags([group.id], {**DISCOVERY_TAGS, "Name": group.name})
        trust = json.dumps({"Version": "2012-10-17", "Statement": [_EC2_TRUST]})
        self.iam.create_role(NODE_ROLE, trust, "/", None, "", [], None)
        self.forget_profiles()

    def forget_profiles(self) -> None:
        self.iam.instance_profiles = {}
        self.iam.create_instance_profile(NODE_INSTANCE_PROFILE, "/", [NODE_ROLE])

    def subnets(self) -> Iterator[Any]:
        return (subnet for zone in self.ec2.subnets.values() for subnet in zone.values())

    def security_groups(self) -> Iterator[Any]:
        return (group for vpc in self.ec2.groups.values() for group in vpc.values())

    def tags(self, resource_id: str) -> dict[str, str]:
        """moto's own dictionary: a change to it tags the resource."""
        tags: dict[str, str] = self.ec2.tags[resource_id]
        return tags

    def role_of(self, profile_name: str) -> str | None:
        """The profile's role, an empty name when it has none, and None when there is no such profile."""
        profile = self.iam.instance_profiles.get(profile_name)
        return None if profile is None else next((role.name for role in profile.roles), "")

    def list_instance_profiles(self, params: Document) -> Document:
        """moto ignores PathPrefix, and sends the tags that IAM leaves out of a listing."""
        prefix, after, size = params.get("PathPrefix", "/"), params.get("Marker", ""), params.get("MaxItems", 100)
        rest = [
            p for name, p in sorted(self.iam.instance_profiles.items()) if name > after and p.path.startswith(prefix)
        ]
        views = [
            {
                "Path": profile.path,
                "InstanceProfileName": profile.name,
                "InstanceProfileId": profile.id,
                "Arn": profile.arn,
                "CreateDate": profile.create_date.timestamp(),
                "Roles": [{"Path": r.path, "RoleName": r.name, "RoleId": r.id, "Arn": r.arn} for r in profile.roles],
            }
            for profile in rest[:size]
        ]
        marker = rest[size - 1].name if len(rest) > size else None
        return {"InstanceProfiles": views, "IsTruncated": marker is not None, "Marker": marker}

    def forward(self, request: Request) -> Response:
        """moto picks its backend by matching the URL; nothing is sent anywhere."""
        if request.action == "RemoveRoleFromInstanceProfile":
            role = request.params["RoleName"]
            if self.role_of(request.params["InstanceProfileName"]) != role:
                raise AwsError("NoSuchEntity", f"The role with name {role} cannot be found.", 404)
        host = "iam.amazonaws.com" if request.service == "iam" else f"{request.service}.{REGION}.amazonaws.com"
        headers = HTTPHeaders()
        for name, value in {**request.headers, "host": host, "x-moto-account-id": self.id}.items():
            headers[name] = value
        prepared = AWSPreparedRequest(request.method, f"https://{host}{request.path}", headers, request.body, False)
        try:
            status, sent, body = BotocoreStubber().process_request(prepared)
        except NotImplementedError:
            raise AwsError("UnsupportedOperation", f"The sandbox does not simulate {request.action}") from None
        kept = {name: str(value) for name, value in sent.items() if name.lower() not in ("content-length", "status")}
        return Response(int(status), body.encode() if isinstance(body, str) else body or b"", kept)
