"""`python -m tests.chaos [--seeds 1-20] [--faults 25] [--crashes | --upgrade]`"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from testkit.driver import Cluster
from tests.chaos import crashes, upgrade
from tests.chaos.run import options, run


def keep_evidence(cluster, seed, faults):
    folder = Path(tempfile.mkdtemp(prefix=f"rabbet-chaos-{seed}-"))
    shutil.copytree(cluster.layout.root / "logs", folder / "logs")
    (folder / "faults.txt").write_text("\n".join(faults) + "\n")
    for kind in ("Pod", "Node", "NodeClaim", "NodePool", "EC2NodeClass", "Event"):
        (folder / f"{kind}.json").write_text(json.dumps(cluster.list(kind), indent=1))
    (folder / "ec2.txt").write_text("\n".join(map(repr, [*cluster.ec2.instances(), *cluster.ec2.calls()])))
    return folder


def run_scenario(name, options, scenario):
    with Cluster.start_temporary(options) as cluster:
        steps, violations = [], ["the run did not finish"]
        try:
            steps, violations = scenario(cluster)
        finally:
            if violations:
                print(*violations, f"Logs: {keep_evidence(cluster, name, steps)}", sep="\n  ")
    print(*(step[:160] for step in steps), f"{name}: {len(steps)} steps, {len(violations)} rules broken", sep="\n")
    sys.exit(bool(violations))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    parser.add_argument("--seeds", default="1-20", help="one seed, or a range")
    parser.add_argument("--faults", type=int, default=25, help="for each seed")
    parser.add_argument("--crashes", action="store_true", help="instead, crash the provisioner after each write")
    parser.add_argument("--upgrade", action="store_true", help="instead, take over from the last release")
    arguments = parser.parse_args()
    if arguments.crashes:
        run_scenario("crashes", crashes.OPTIONS, crashes.crash_at_every_step)
    if arguments.upgrade:
        run_scenario("upgrade", upgrade.OPTIONS, upgrade.upgrade_in_mid_flight)
    first, _, last = arguments.seeds.partition("-")
    failed, kinds = [], Counter()
    for seed in range(int(first), int(last or first) + 1):
        started = time.monotonic()
        with Cluster.start_temporary(options(seed)) as cluster:
            outcome = run(cluster, seed, arguments.faults)
            kinds += outcome.kinds
            figures = f"{len(outcome.faults)} faults, {outcome.instances} instances, {outcome.moves} moves"
            verdict = "FAILED" if outcome.violations else "ok"
            print(f"seed {seed}: {verdict} ({figures}, {time.monotonic() - started:.0f} s)", flush=True)
            if outcome.violations:
                failed.append(seed)
                print(
                    *outcome.violations, f"Logs: {keep_evidence(cluster, seed, outcome.faults)}", sep="\n  ", flush=True
                )
    print(f"{kinds.total()} faults: {', '.join(f'{count} {kind}' for kind, count in sorted(kinds.items()))}")
    if failed:
        sys.exit(f"Failed seeds: {failed}. Run one again with: python -m tests.chaos --seeds {failed[0]}")


main()
