"""Races Rabbet's own controllers against a model of Karpenter, in memory and on virtual time. Needs no cluster."""

import argparse
import json
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.race.report import print_forecast, result_path
from benchmarks.race.scenarios import TIMED
from benchmarks.simulation.catalog import Catalog
from benchmarks.simulation.karpenter_side import KarpenterSide
from benchmarks.simulation.observer_side import ObserverSide
from benchmarks.simulation.provisioner import PASS_SECONDS
from benchmarks.simulation.rabbet_side import RabbetSide
from benchmarks.simulation.runs import play, shares
from benchmarks.simulation.scheduler import least_allocated, most_allocated
from provisioner.settings import ProvisionerSettings
from rabbet.cloud.aws.pricing.price_file import PriceFileError
from rabbet.program.logs import configure_logs
from rabbet.program.settings import LogLevel, flag_of, load_settings

PROGRAM = "python -m benchmarks.simulation"
KARPENTER, RABBET, OBSERVER = "karpenter", "rabbet", "observer"
SIDES = (KARPENTER, "karpenter-most-allocated", "karpenter-balanced", RABBET, "rabbet-most-allocated", OBSERVER)
KARPENTER_RUNS = 5


def parse_arguments():
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=TIMED, default=list(TIMED))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=[RABBET], help="besides karpenter")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--runs", type=int, default=1, help="of Rabbet for each seed, with other tie-breaks")
    parser.add_argument("--prices", type=Path, metavar="CSV", help="instead of the estimate")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a provisioner setting")
    parser.add_argument("--steered", action="store_true", help="by the extender, in place of scheduling gates")
    parser.add_argument("--pass-seconds", type=float, default=PASS_SECONDS, help="CPU time, for the idle back-off")
    parser.add_argument("--out", type=Path, help="keeps the Karpenter model's results for the next time")
    parser.add_argument("--against", type=Path, metavar="DIR", help="also compare with the real race's results there")
    parser.add_argument("--trace", action="store_true", help="print each launch, disruption and minute of the --sides")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.against and not arguments.against.is_dir():
        parser.error(f"--against: {arguments.against} is not a folder")
    given = ["CLUSTER_NAME=paper", f"STEERING={arguments.steered}".lower(), *arguments.set]
    flags = [f"{flag_of(name.lower())}={value}" for name, _, value in (each.partition("=") for each in given)]
    arguments.settings = load_settings(ProvisionerSettings, f"{PROGRAM} --set", flags, {})
    return arguments


def run(arguments, scenario, side, seed):
    """The means of several runs. One differs from the next by a few percent, as real runs do."""

    def make_side(cluster, scheduler, trace):
        if side.startswith(RABBET):
            return RabbetSide(cluster, scheduler, arguments.settings, trace, arguments.pass_seconds)
        if side == OBSERVER:
            return ObserverSide(cluster, arguments.settings, trace, arguments.pass_seconds)
        return KarpenterSide(cluster, side.endswith("balanced"), trace)

    scoring = most_allocated if side.endswith("most-allocated") else least_allocated
    traced = {"say": print} if arguments.trace and side in arguments.sides else {}
    results = [
        play(TIMED[scenario](seed), Catalog(arguments.prices), make_side, scoring, chance, **traced)
        for chance in range(arguments.runs if side.startswith((RABBET, OBSERVER)) or traced else KARPENTER_RUNS)
    ]
    means = {
        part: {name: np.mean([each[part][name] for each in results], axis=0).tolist() for name in results[0][part]}
        for part in ("figures", "series")
    }
    return means | {"states": dict(sum((Counter(each["states"]) for each in results), Counter()))}


def run_or_load(arguments, scenario, side, seed):
    if side.startswith((RABBET, OBSERVER)) or not arguments.out or (arguments.trace and side in arguments.sides):
        return run(arguments, scenario, side, seed)
    path = result_path(
        arguments.out / (arguments.prices.stem if arguments.prices else "estimate"), scenario, side, seed
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run(arguments, scenario, side, seed)))
    return json.loads(path.read_text())


def print_ratios(title, ours, theirs):
    """Both are by seed. A ratio is the mean of each seed's own."""
    if not (seeds := [seed for seed in ours if seed in theirs]):
        return
    print(f"\n{title}, seeds {', '.join(map(str, seeds))}")
    for name in ours[seeds[0]]["figures"]:
        mine, other = (np.array([runs[seed]["figures"][name] for seed in seeds]) for runs in (ours, theirs))
        ratios = mine / np.where(other, other, np.nan)
        each = " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"  {name:<28}{mine.mean():9.2f} /{other.mean():9.2f}  {ratios.mean():.3f}  ({each})")


def real_results(arguments, scenario, side):
    paths = {seed: result_path(arguments.against, scenario, side, seed) for seed in arguments.seeds}
    return {seed: json.loads(path.read_text()) for seed, path in paths.items() if path.exists()}


def compare(arguments, scenario):
    result_of = partial(run_or_load, arguments, scenario)
    model = {seed: result_of(KARPENTER, seed) for seed in arguments.seeds}
    real = real_results(arguments, scenario, KARPENTER) if arguments.against else {}
    print_ratios(f"{scenario}: the model over the real Karpenter", model, real)
    by_side = {}
    for side in (side for side in arguments.sides if side not in (KARPENTER, OBSERVER)):
        started = time.process_time()
        ours = by_side[side] = {seed: result_of(side, seed) for seed in arguments.seeds}
        print_ratios(f"{scenario}: {side} over the model of Karpenter", ours, model)
        print(f"  the bill by state: {shares(sum((Counter(each['states']) for each in ours.values()), Counter()))}")
        print(f"  simulated in {time.process_time() - started:.1f} CPU seconds")
        if arguments.against and side == RABBET:
            print_ratios(f"{scenario}: {side} over the real Karpenter", ours, real)
            print_ratios(f"{scenario}: {side} over its real run", ours, real_results(arguments, scenario, side))
    if OBSERVER in arguments.sides:
        observed = {seed: result_of(OBSERVER, seed) for seed in arguments.seeds}
        print_forecast(scenario, observed, by_side.get(RABBET, {}))


def main():
    arguments = parse_arguments()
    configure_logs(LogLevel.WARNING)
    try:
        for scenario in arguments.scenarios:
            compare(arguments, scenario)
    except PriceFileError as error:
        return str(error)
    return None


sys.exit(main())
