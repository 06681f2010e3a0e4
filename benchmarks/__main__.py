"""Runs the benchmarks, each in a process of its own. `python -m benchmarks.NAME --help` shows one's options."""

import subprocess
import sys

# `race`, `simulation`, `scale`, `limits`, `bounded` and `isolation` take much longer, and are run by name.
NAMES = (
    "packing",
    "commitments",
    "command_line",
    "disruption_pass",
    "admission",
    "filter",
    "placement",
    "burst",
    "launching",
)

failed = []
for name in NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"\nFailed or missed a target: {', '.join(failed)}" if failed else 0)
