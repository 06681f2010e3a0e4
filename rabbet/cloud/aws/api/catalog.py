"""The bundled catalog of instance hardware, for use without an AWS account. `scripts/make_catalog.py` makes it."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from rabbet.cloud.aws.api.hardware import Hardware

CATALOG_PATH = Path(__file__).parent / "catalog.json"


@cache
def bundled_hardware() -> Mapping[str, Hardware]:
    """The bundled instance types' hardware, sorted by name."""
    return {hardware.name: hardware for hardware in msgspec.json.decode(CATALOG_PATH.read_bytes(), type=list[Hardware])}
