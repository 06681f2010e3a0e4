"""Machine images for every family, and the public SSM parameters that name them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from rabbet.sandbox.ec2.account import DISCOVERY_TAGS, REGION
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, new_id, tag_list, tag_map, timestamp

LAST_AL2_MINOR = 32
FIRST_WINDOWS_2025_MINOR = 35
OLDEST_MINOR = 29
# Older first. An alias can pin either, and the last is the recommended one.
RELEASES = ("v20250920", "v20251209")
BOTTLEROCKET_RELEASES = ("1.47.0", "1.51.0")
_RELEASE_DATES = ("2025-09-20T00:00:00.000Z", "2025-12-09T00:00:00.000Z")
_AMAZON = "602401143452"
_CANONICAL = "099720109477"
_ROOT_DEVICES = {"ubuntu": "/dev/sda1", "windows": "/dev/sda1"}
_FILTERS = {
    "image-id": "ImageId",
    "name": "Name",
    "architecture": "Architecture",
    "state": "State",
    "owner-id": "OwnerId",
    "owner-alias": "ImageOwnerAlias",
    "is-public": "Public",
}


@dataclass(frozen=True)
class Image:
    """An AMI."""

    id: str
    name: str
    family: str
    """Decides which user data the image understands: al2, al2023, bottlerocket, ubuntu, windows, or any."""
    arch: str
    variant: str
    kubernetes_version: str
    created: str
    owner: str = _AMAZON
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def is_windows(self) -> bool:
        return self.family == "windows"

    @property
    def disks_gib(self) -> dict[str, int]:
        """The size of each snapshot, with the device that holds pod storage last."""
        if self.family == "bottlerocket":
            return {"/dev/xvda": 4 if self.variant == "nvidia" else 2, "/dev/xvdb": 18}
        return {_ROOT_DEVICES.get(self.family, "/dev/xvda"): 50 if self.family == "windows" else 20}

    def view(self) -> Document:
        return {
            "ImageId": self.id,
            "Name": self.name,
            "Architecture": self.arch,
            "State": "available",
            "CreationDate": self.created,
            "OwnerId": self.owner,
            "ImageOwnerAlias": "amazon" if self.owner in (_AMAZON, _CANONICAL) else None,
            "Public": self.owner in (_AMAZON, _CANONICAL),
            "Platform": "windows" if self.family == "windows" else None,
            "RootDeviceName": next(iter(self.disks_gib)),
            "RootDeviceType": "ebs",
            "VirtualizationType": "hvm",
            "BlockDeviceMappings": [
                {"DeviceName": device, "Ebs": {"VolumeSize": size, "VolumeType": "gp3"}}
                for device, size in self.disks_gib.items()
            ],
            "Tags": tag_list(self.tags),
        }


def image_id(name: str) -> str:
    """Seeded images have the same id in every sandbox, so that manifests can name them."""
    return "ami-0" + hashlib.sha256(name.encode()).hexdigest()[:16]


def _image(name: str, family: str, arch: str, variant: str, version: str, release: int = -1) -> Image:
    return Image(image_id(name), name, family, arch, variant, version, _RELEASE_DATES[release])


def _amazon_linux(version: str, minor: int) -> Iterator[tuple[str, Image]]:
    builds = [("x86_64", "standard"), ("x86_64", "nvidia"), ("x86_64", "neuron"), ("arm64", "standard")]
    lines = [
        (f"amazon-linux-2023/{arch}/{variant}", f"amazon-eks-node-al2023-{arch}-{variant}", "al2023", arch, variant)
        for arch, variant in [*builds, ("arm64", "nvidia")]
    ]
    if minor <= LAST_AL2_MINOR:
        flavours = [("", "x86_64", "standard"), ("-arm64", "arm64", "standard"), ("-gpu", "x86_64", "accelerated")]
        lines += [(f"amazon-linux-2{end}", f"amazon-eks{end}-node", "al2", *build) for end, *build in flavours]  # type: ignore[misc]
    for folder, stem, family, arch, variant in lines:
        for index, release in enumerate(RELEASES):
            image = _image(f"{stem}-{version}-{release}", family, arch, variant, version, index)
            yield f"eks/optimized-ami/{version}/{folder}/{image.name}/image_id", image
        yield f"eks/optimized-ami/{version}/{folder}/recommended/image_id", image


def _bottlerocket(version: str) -> Iterator[tuple[str, Image]]:
    for arch, spelt in (("x86_64", "x86_64"), ("arm64", "aarch64")):
        for end, variant in (("", "neuron"), ("-nvidia", "nvidia")):
            line = f"aws-k8s-{version}{end}"
            for index, release in enumerate(BOTTLEROCKET_RELEASES):
                image = _image(f"bottlerocket-{line}-{spelt}-v{release}", "bottlerocket", arch, variant, version, index)
                yield f"bottlerocket/{line}/{arch}/{release}/image_id", image
            yield f"bottlerocket/{line}/{arch}/latest/image_id", image


def _ubuntu(version: str, minor: int) -> Iterator[tuple[str, Image]]:
    releases = [("20.04", "gp2", minor <= 29), ("22.04", "gp2", True), ("24.04", "gp3", minor >= 31)]
    for release, volume in ((release, volume) for release, volume, published in releases if published):
        for arch, spelt in (("x86_64", "amd64"), ("arm64", "arm64")):
            name = f"ubuntu-eks/k8s_{version}/images/hvm-ssd/ubuntu-{release}-{spelt}-server-20251209"
            path = f"canonical/ubuntu/eks/{release}/{version}/stable/current/{spelt}/hvm/ebs-{volume}/ami-id"
            yield path, replace(_image(name, "ubuntu", arch, "standard", version), owner=_CANONICAL)


def _windows(version: str, minor: int) -> Iterator[tuple[str, Image]]:
    for year in (2019, 2022, 2025) if minor >= FIRST_WINDOWS_2025_MINOR else (2019, 2022):
        line = f"Windows_Server-{year}-English-Core-EKS_Optimized-{version}"
        image = _image(f"{line}-2025.12.09", "windows", "x86_64", str(year), version)
        yield f"ami-windows-latest/{line}/image_id", image


class Images:
    """The account's AMIs and their SSM parameters."""

    def __init__(self, account_id: str, kubernetes_version: str, faults: FaultList | None = None) -> None:
        self._account_id, self._faults = account_id, faults or FaultList()
        self._version = kubernetes_version
        self.parameters: dict[str, Image] = {}
        for minor in range(OLDEST_MINOR, int(kubernetes_version.split(".")[1]) + 1):
            version = f"1.{minor}"
            families = _amazon_linux(version, minor), _bottlerocket(version), _ubuntu(version, minor)
            for family in (*families, _windows(version, minor)):
                self.parameters.update((f"/aws/service/{path}", image) for path, image in family)
        self.by_id = {image.id: image for image in (*self.parameters.values(), *self._own())}

    def _own(self) -> Iterator[Image]:
        """The account's own images, to be selected by id, name or tag."""
        for family in ("al2", "al2023", "bottlerocket", "ubuntu"):
            for arch in ("x86_64", "arm64"):
                for release in (0, 1):
                    name = f"demo-{family}-{arch}-v{release + 1}"
                    # Only one family is discoverable, as one class can write user data in only one format.
                    discovery = DISCOVERY_TAGS if family == "al2023" else {}
                    tags = {**discovery, "family": family, "release": f"v{release + 1}"}
                    image = _image(name, family, arch, "standard", self._version, release)
                    yield replace(image, owner=self._account_id, tags=tags)

    def get(self, wanted: str) -> Image:
        if not wanted.startswith("ami-"):
            raise AwsError("InvalidAMIID.Malformed", f'Invalid id: "{wanted}" (expecting "ami-...")')
        if wanted not in self.by_id or self.has_fault("deregistered-image", self.by_id[wanted]):
            raise AwsError("InvalidAMIID.NotFound", f"The image id '[{wanted}]' does not exist")
        return self.by_id[wanted]

    def has_fault(self, kind: str, image: Image) -> bool:
        return any(self._faults.matching(kind, image=(image.id, image.name)))

    def describe(self, params: Document) -> Document:
        images = [self.get(wanted) for wanted in params.get("ImageIds", ())] or self.by_id.values()
        views = [image.view() for image in images if not self.has_fault("deregistered-image", image)]
        if owners := {self._account_id if owner == "self" else owner for owner in params.get("Owners", ())}:
            views = [view for view in views if owners & {view["OwnerId"], view["ImageOwnerAlias"]}]
        items, token = listing.page(listing.select(views, params, _FILTERS), params, ("ImageId",), most=1000)
        return {"Images": items, "NextToken": token}

    def register(self, params: Document, now: float) -> Document:
        """A registered image boots from user data in any of the Linux formats."""
        tags = tag_map([tag for spec in params.get("TagSpecifications", ()) for tag in spec.get("Tags", ())])
        arch = params.get("Architecture", "x86_64")
        image = Image(
            new_id("ami"), params["Name"], "any", arch, "accelerated", self._version, timestamp(now), self._account_id
        )
        self.by_id[image.id] = replace(image, tags=tags)
        return {"ImageId": image.id}

    def deregister(self, params: Document) -> Document:
        del self.by_id[self.get(params["ImageId"]).id]
        return {}

    def get_parameter(self, name: str) -> Document:
        if name not in self.parameters:
            raise AwsError("ParameterNotFound", f"Parameter {name} not found.")
        value, arn = self.parameters[name].id, f"arn:aws:ssm:{REGION}::parameter{name}"
        return {"Parameter": {"Name": name, "Type": "String", "Value": value, "Version": 1, "ARN": arn}}
