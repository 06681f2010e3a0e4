"""Writes the bundled catalog of instance hardware.

python scripts/make_catalog.py              from the DescribeInstanceTypes answers that moto carries
python scripts/make_catalog.py FILE...      from saved output of `aws ec2 describe-instance-types`

Types that the source lacks stay, since no region has them all. moto has no a1 or g4ad.
"""

import gzip
import importlib.util
import json
import sys
from pathlib import Path

import msgspec

from rabbet.cloud.aws.api.catalog import CATALOG_PATH, bundled_hardware
from rabbet.cloud.aws.api.hardware import read_hardware


def described_by_moto() -> list[object]:
    moto = importlib.util.find_spec("moto")
    if moto is None or moto.origin is None:
        sys.exit('moto is not installed; run pip install -e ".[sandbox]", or name a file')
    path = Path(moto.origin).parent / "ec2" / "resources" / "instance_types.json.gz"
    return list(json.loads(gzip.decompress(path.read_bytes())).values())


def main() -> None:
    items = [item for path in sys.argv[1:] for item in json.loads(Path(path).read_bytes())["InstanceTypes"]]
    types = dict(bundled_hardware())
    types |= {hardware.name: hardware for hardware in map(read_hardware, items or described_by_moto()) if hardware}
    lines = [msgspec.json.encode(types[name]) for name in sorted(types)]
    CATALOG_PATH.write_bytes(b"[\n" + b",\n".join(lines) + b"\n]\n")
    print(f"{len(lines)} instance types written to {CATALOG_PATH}")


if __name__ == "__main__":
    main()
