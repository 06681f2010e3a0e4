"""The instance shapes that ship with Rabbet, for use without an AWS account. `scripts/make_catalog.py` makes them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from rabbet.cloud.aws.api.hardware import Hardware

CATALOG_PATH = Path(__file__).parent / "catalog.json"


@cache
def bundled_shapes() -> Mapping[str, Hardware]:
    """By name, in order of name."""
    return {shape.name: shape for shape in msgspec.json.decode(CATALOG_PATH.read_bytes(), type=list[Hardware])}
