"""CPU time and memory of whole `rabbet plan` runs on many tenants, label values or NodePools, and at ten times each."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.command_line import RABBET
from benchmarks.shapes import SHAPES
from benchmarks.targets import exit_status, verdict

# By shape: the size, and the most CPU seconds at that size.
TARGETS = {
    "tenants": (100, 3),
    "values": (1000, 5),
    "pools": (500, 5),
    "namespaces": (100, 3),
    "listed_values": (1000, 7),
    "classes": (500, 7),
}
MOST_MIB = 400


class Run(NamedTuple):
    seconds: float
    mib: float
    outcome: str


def run(shape, size):
    with tempfile.TemporaryDirectory() as folder:
        manifests, answer = Path(folder, "input.yaml"), Path(folder, "plan.json")
        manifests.write_text(yaml.dump_all(json.loads(json.dumps(list(SHAPES[shape](size)))), Dumper=yaml.CSafeDumper))
        command = [*RABBET, "plan", "-f", manifests, "-o", "json"]
        with answer.open("w") as output, subprocess.Popen(command, stdout=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"rabbet plan left pods out of {size} {shape}, or failed")
        report = json.loads(answer.read_text())
    cost, bound = report["costPerHour"], report["lowerBoundPerHour"]
    outcome = f"{len(report['nodes'])} nodes, ${cost:.2f}/h, bound ${bound:.2f}/h"
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, outcome)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--no-growth", action="store_true", help="leave out the runs at ten times the size")
    options = parser.parse_args()
    for shape in options.only:
        size, most = TARGETS[shape]
        small = run(shape, size)
        figure = f"{small.seconds:.1f} CPU s, {small.mib:.0f} MiB; {small.outcome}"
        verdict(
            f"{size} {shape} in {most} CPU s and {MOST_MIB} MiB",
            figure,
            small.seconds <= most and small.mib <= MOST_MIB,
        )
        if not options.no_growth:
            large = run(shape, 10 * size)
            time, memory = large.seconds / small.seconds, large.mib / small.mib
            figure = f"time x{time:.1f}, to {large.seconds:.1f} CPU s; memory x{memory:.1f}, to {large.mib:.0f} MiB"
            verdict(f"{10 * size} {shape} in ten times that", figure, max(time, memory) <= 10)
    return exit_status()


if __name__ == "__main__":
    raise SystemExit(main())
