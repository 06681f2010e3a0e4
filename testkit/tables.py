"""The folder of published prices, instance sizes and reference workloads, which are not in this repository."""

import os
from pathlib import Path

TABLES = Path(folder) if (folder := os.environ.get("RABBET_TABLES")) else None
