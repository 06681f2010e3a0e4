"""Races Rabbet against the real Karpenter. Without --karpenter, it runs Rabbet alone.

Each run has a sandbox and a network namespace of its own. A result that is already in --out is kept, so an
interrupted race goes on where it stopped, and Karpenter's side need be run only once.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.race import report, runs, sides
from benchmarks.race.handover import handover
from benchmarks.race.scenarios import TIMED
from benchmarks.targets import exit_status

RUNS = {
    "shrink": runs.timed,
    "waves": runs.timed,
    "burst": runs.burst,
    "scale": runs.scale,
    "drift": runs.drift,
    "handover": handover,
}


def existing(text):
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("--karpenter", type=existing, metavar="BINARY", help="the AWS provider's controller")
    parser.add_argument("--karpenter-crds", type=existing, metavar="DIR", help="the folder of its CRDs")
    parser.add_argument("--scenarios", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--sides", nargs="*", choices=sides.SIDES, default=[sides.KARPENTER, sides.RABBET])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--prices", type=existing, metavar="CSV", help="instead of the estimate")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting of Rabbet's")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    parser.add_argument("--out", type=Path, default=Path("race"), help="for results, logs and race.svg")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if bool(arguments.karpenter) != bool(arguments.karpenter_crds):
        parser.error("--karpenter and --karpenter-crds go together")
    return arguments


def run_here(arguments):
    arguments.scenario, side, seed = arguments.one
    arguments.seed, arguments.result = int(seed), report.result_path(arguments.out, *arguments.one)
    if arguments.karpenter:
        sides.bring_up_loopback()
    result = RUNS[arguments.scenario](side, arguments, lambda text: print(*arguments.one, "|", text, flush=True))
    arguments.result.write_text(json.dumps(result))


def run_apart(arguments, scenario, side, seed):
    """Says whether it finished."""
    namespace = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])] if arguments.karpenter else []
    argv = [*namespace, sys.executable, "-m", "benchmarks.race", *sys.argv[1:], "--one", scenario, side, str(seed)]
    return subprocess.run(argv, check=False).returncode == 0


def main():
    arguments = parse_arguments()
    if arguments.one:
        return run_here(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    wanted = [
        (scenario, side, seed)
        for scenario in arguments.scenarios
        for seed in arguments.seeds
        for side in arguments.sides
        if (arguments.karpenter or (side not in sides.WITH_KARPENTER and scenario != "handover"))
        and (side != sides.OBSERVER or scenario in TIMED)
        and (scenario != "handover" or (side, seed) == (sides.RABBET, arguments.seeds[0]))
        and not report.result_path(arguments.out, scenario, side, seed).exists()
    ]
    print(f"{len(wanted)} runs, {arguments.jobs} at a time. Shrink takes 23 minutes, waves 43, the others about 5.")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        finished = list(pool.map(lambda run: run_apart(arguments, *run), wanted))
    results = {scenario: report.load(arguments.out, scenario, arguments.seeds) for scenario in arguments.scenarios}
    for scenario, its in results.items():
        report.print_table(scenario, its)
    if drawn := {scenario: its for scenario, its in results.items() if scenario in TIMED and its}:
        (arguments.out / "race.svg").write_text(report.picture(drawn))
        print(f"\nThe picture is {arguments.out / 'race.svg'}")
    failed = [run for run, has_finished in zip(wanted, finished, strict=True) if not has_finished]
    return f"These runs did not finish: {failed}" if failed else exit_status()


sys.exit(main())
