"""Keeps the images that a NodeClass was taken over with, so that the takeover itself drifts no node.

Karpenter remembers what `@latest` means for a day, so the status that it leaves can be a release behind.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct, structs

from rabbet.cloud.aws.nodeclass.selectors import ChosenImage

KEPT_SECONDS = 24 * 3600
# As Amazon Linux, Bottlerocket and Windows end their images' names.
_RELEASE = re.compile(r"-(v?\d{8}|v\d+\.\d+\.\d+(-\w+)?|\d{4}\.\d\d\.\d\d)$")


class _Image(Struct):
    id: str


def stored_image_ids(status: Mapping[str, object]) -> frozenset[str]:
    try:
        return frozenset(image.id for image in msgspec.convert(status.get("amis") or (), tuple[_Image, ...]))
    except msgspec.ValidationError:
        return frozenset()


def with_kept(latest: Sequence[ChosenImage], stored: Iterable[ChosenImage]) -> tuple[ChosenImage, ...]:
    """Each of the latest images, or the stored release of the same variant and Kubernetes version.

    A release is deprecated when it turns out to be faulty, and is then not kept.
    """
    kept = {_RELEASE.sub("", image.name): image for image in stored if not image.is_deprecated}
    return tuple(structs.replace(kept.get(_RELEASE.sub("", each.name), each), serves=each.serves) for each in latest)
