from pathlib import Path

import pytest

from rabbet.api.manifests import crds
from rabbet.api.manifests.reference import reference

ROOT = Path(__file__).parents[3]


def test_the_crds_are_current():
    on_disk = {path.name: path.read_text() for path in (ROOT / "deploy/crds").iterdir()}
    assert on_disk == crds.files(), "run: python -m rabbet.api.manifests.crds deploy/crds"


def test_the_field_reference_is_current():
    on_disk = (ROOT / "docs/fields.md").read_text()
    assert on_disk == reference(), "run: python -m rabbet.api.manifests.reference docs/fields.md"


def differences(one, other, at=""):
    if isinstance(one, dict) and one.keys() == other.keys():
        return [path for key in one for path in differences(one[key], other[key], f"{at}.{key}")]
    return [] if one == other else [at.replace(".properties", "")]


@pytest.mark.parametrize(
    ("kind", "expected"), [(crds.KINDS[0], []), (crds.KINDS[1], ["metadataOptions.httpPutResponseHopLimit.default"])]
)
def test_the_versions_share_one_schema(kind, expected):
    new, old = (version["schema"]["openAPIV3Schema"] for version in crds.definition(kind)["spec"]["versions"])
    assert [path.removeprefix(".spec.") for path in differences(new, old)] == expected
