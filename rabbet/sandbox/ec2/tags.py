"""EC2's rules for tags."""

from collections.abc import Mapping

from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, tags_by_resource

MAX_TAGS = 50


def check_tags(tags: Mapping[str, str], existing: Mapping[str, str] | None = None) -> None:
    for key, value in tags.items():
        if key.lower().startswith("aws:"):
            raise AwsError("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
        if not 0 < len(key) <= 128 or len(value) > 256:
            raise AwsError("InvalidParameterValue", f"Tag '{key}' exceeds 128 characters, or its value 256")
    if sum(not key.startswith("aws:") for key in {*tags, *(existing or ())}) > MAX_TAGS:
        raise AwsError("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")


def check_tag_specifications(params: Document, taggable: tuple[str, ...]) -> None:
    for spec in params.get("TagSpecifications", ()):
        keys = [tag["Key"] for tag in spec.get("Tags", ())]
        if spec.get("ResourceType") not in taggable:
            message = f"'{spec.get('ResourceType')}' is not a valid taggable resource type for this operation."
            raise AwsError("InvalidParameterValue", message)
        if not keys:
            raise AwsError("InvalidParameterValue", "Tag specification must have at least one tag")
        if len(set(keys)) < len(keys):
            raise AwsError("InvalidParameterValue", "Duplicate tag key specified")
    for tags in tags_by_resource(params).values():
        check_tags(tags)
