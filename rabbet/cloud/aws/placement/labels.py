"""Translates between a node's placement labels and EC2's `Placement`."""

from collections.abc import Mapping

from rabbet.cloud.aws.clients.ec2_answers import Placement
from rabbet.schema.aws_labels import PARTITION, PLACEMENT_GROUP, TENANCY


def template_placement(labels: Mapping[str, str]) -> dict[str, object]:
    fields: dict[str, object] = {
        "Tenancy": labels.get(TENANCY),
        "GroupId": labels.get(PLACEMENT_GROUP),
        "PartitionNumber": int(labels.get(PARTITION, 0)),
    }
    return {name: value for name, value in fields.items() if value}


def placement_labels(described: Placement) -> dict[str, str]:
    labels = {TENANCY: described.tenancy, PLACEMENT_GROUP: described.group_id, PARTITION: described.partition_number}
    return {key: str(value) for key, value in labels.items() if value}
