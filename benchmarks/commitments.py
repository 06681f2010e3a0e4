"""The bill of plans that know the commitments, against its lower bound and against planning at list price."""

import argparse
import sys

from msgspec.structs import replace

from benchmarks.packing import FINAL, Targets, timed
from benchmarks.workloads import pods_of, snapshot_of, workload
from rabbet.api import names
from rabbet.api.commitment import Commitment
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.scheduling.prepaid import Prepaid

GAP = 1.02
RATE = 0.66
POOLS = dict.fromkeys(("deploy50", "micro30", "cpumem", "vpa2000", "services300", "services100k"), "cmr") | {
    "gpus": "cmrgp"
}
# By family, the share of the plan at list price that a commitment could pay for. "" is any family.
CASES = {
    "one": {"m5": 0.5},
    "three": {"c5": 0.3, "r6i": 0.3, "": 0.2},
    "ample": {"m6i": 2.0},
}
FAMILY = AWS_TRAITS.family_label


def with_families(snapshot):
    (state,) = snapshot.pool_states
    types = (
        replace(each, labels={**each.labels, FAMILY: each.labels[names.INSTANCE_TYPE].partition(".")[0]})
        for each in state.types
    )
    return replace(snapshot, pool_states=(replace(state, types=tuple(types)),))


def bill(prepaid, nodes):
    """Counted apart from the planner: every commitment in full, and the rest of the nodes at list price."""
    unpaid = {}
    for node in nodes:
        unpaid[node.labels[FAMILY]] = unpaid.get(node.labels[FAMILY], 0) + node.offering.price
    by_family = {each.labels.get(FAMILY, ""): each.list_price for each in prepaid.commitments}
    rest = sum(max(0, price - by_family.get(family, 0)) for family, price in unpaid.items())
    return sum(each.amount for each in prepaid.commitments) + max(0, rest - by_family.get("", 0))


def compare(targets, name, seed):
    snapshot = with_families(snapshot_of(pods_of(workload(name, seed)), POOLS[name]))
    listed, listed_seconds = timed(snapshot, FINAL)
    for case, shares in CASES.items():
        prepaid = Prepaid.of(
            Commitment(family, {FAMILY: family} if family else {}, share * listed.cost * RATE, RATE)
            for family, share in shares.items()
        )
        result, seconds = timed(replace(snapshot, prepaid=prepaid), FINAL)
        real, before = bill(prepaid, result.nodes), bill(prepaid, listed.nodes)
        over = real / (bill(prepaid, ()) + result.full_lower_bound)
        cells = [
            f"{name:13} {case:6} ${real:8.2f}/h, ${real - bill(prepaid, ()):8.2f} beyond commitments",
            "of bound " + targets.judge(over, GAP, f"{over:.4f}"),
            "of planning at list price " + targets.judge(real / before, 1.0, f"{real / before:.3f}"),
            f"CPU x{seconds / listed_seconds:.1f}, {seconds:.2f} s",
        ]
        print(" | ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="generate the workloads, even if the reference files are there")
    parser.add_argument("--only", nargs="+", choices=POOLS, default=POOLS)
    options, targets = parser.parse_args(), Targets()
    for name in options.only:
        compare(targets, name, options.seed)
    print(f"{targets.missed} targets missed" if targets.missed else "All targets met")
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
