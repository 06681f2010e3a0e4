from pathlib import Path

import pytest

from scripts import make_crds
from scripts.make_fields_doc import reference

ROOT = Path(__file__).parents[2]


def test_the_crds_are_current():
    on_disk = {path.name: path.read_text() for path in (ROOT / "deploy/crds").iterdir()}
    assert on_disk == make_crds.files(), "run: python -m scripts.make_crds deploy/crds"


def test_the_field_reference_is_current():
    on_disk = (ROOT / "docs/reference/fields.md").read_text()
    assert on_disk == reference(), "run: python -m scripts.make_fields_doc docs/reference/fields.md"


def differences(one, other, at=""):
    if isinstance(one, dict) and one.keys() == other.keys():
        return [path for key in one for path in differences(one[key], other[key], f"{at}.{key}")]
    return [] if one == other else [at.replace(".properties", "")]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(make_crds.KINDS[0], []), (make_crds.KINDS[1], ["metadataOptions.httpPutResponseHopLimit.default"])],
)
def test_the_versions_share_one_schema(kind, expected):
    new, old = (version["schema"]["openAPIV3Schema"] for version in make_crds.definition(kind)["spec"]["versions"])
    assert [path.removeprefix(".spec.") for path in differences(new, old)] == expected
