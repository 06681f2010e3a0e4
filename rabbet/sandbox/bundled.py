"""deploy/ and examples/: inside the package in a wheel, at the project's root in a checkout."""

from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

DEPLOY = _ROOT / "deploy"
EXAMPLES = _ROOT / "examples"

Manifest = dict[str, Any]
"""An object of any kind, as the API server spells it. The sandbox passes these along much as kubectl does."""


def parse_manifests(text: str) -> list[Manifest]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for document in yaml.load_all(text, loader) if document]
