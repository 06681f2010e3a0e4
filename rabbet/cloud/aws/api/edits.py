"""An edit to an EC2NodeClass as `rabbet diff` sees it: the fields to compare, and the result of applying it."""

from msgspec.structs import asdict, replace
from pydantic.alias_generators import to_camel

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, as_ec2
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.schema.validate import Manifest

_SPELLINGS = {
    "family": "amiFamily",
    "alias": "AMI alias",
    "image_terms": "amiSelectorTerms",
    "subnet_terms": "subnetSelectorTerms",
    "security_group_terms": "securityGroupSelectorTerms",
    "capacity_reservation_terms": "capacityReservationSelectorTerms",
    "placement_group": "placementGroupSelector",
    "disks": "blockDeviceMappings",
    "instance_store_raid0": "instanceStorePolicy",
    "associate_public_ip": "associatePublicIPAddress",
}


def class_fields(spec: ClassSpec) -> dict[str, object]:
    values = asdict(spec) | {"alias": str(spec.alias or ""), "user_data": spec.user_data.encode(errors="replace")}
    return {_SPELLINGS.get(name, to_camel(name)): value for name, value in values.items()}


def applied_class(stored: Stored[NodeClass], edit: Stored[NodeClass], manifest: Manifest) -> Stored[NodeClass]:
    if stored.value is None or edit.value is None:
        return replace(edit, status={})
    old, new = as_ec2(stored.value).spec, as_ec2(edit.value).spec
    if not manifest["spec"].get("metadataOptions"):
        # The API server stored its defaults when the object was created, and applying leaves them.
        new = replace(new, metadata_options=old.metadata_options)
    if old == new:
        return stored
    is_same = {
        "subnets": old.subnet_terms == new.subnet_terms,
        "capacityReservations": set(old.capacity_reservation_terms) <= set(new.capacity_reservation_terms),
        "amis": (old.alias, old.image_terms) == (new.alias, new.image_terms),
    }
    status = {key: value for key, value in stored.status.items() if is_same.get(key)}
    return replace(edit, value=hashed_class(edit.value.meta, new), status=status)
