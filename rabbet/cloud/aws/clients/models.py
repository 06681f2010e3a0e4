"""Loads botocore's service models without their documentation, which is most of their size."""

import gzip
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader, Loader


def _without_documentation(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # botocore expects the key in places, and a member of that name is an object. Shapes' names recur by the thousand.
    return {
        key: ("" if key == "documentation" else sys.intern(value)) if isinstance(value, str) else value
        for key, value in pairs
    }


class _FileLoader(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        if (plain := Path(f"{file_path}.json")).is_file():
            data = plain.read_bytes()
        elif (packed := Path(f"{file_path}.json.gz")).is_file():
            data = gzip.decompress(packed.read_bytes())
        else:
            return None
        return json.loads(data, object_pairs_hook=_without_documentation)


@cache
def model_loader() -> Any:
    """One for the process: reading a model takes a second, so a session that replaces another takes over its models."""
    return Loader(file_loader=_FileLoader())
