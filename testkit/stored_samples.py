"""What a release wrote into a cluster, captured from the sandbox. Add a folder for a new format; never edit one."""

import json
from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "tests" / "stored" / "format-1"


def raw(name):
    return (FORMAT_1 / f"{name}.json").read_bytes()


def sample(name):
    return json.loads(raw(name))
