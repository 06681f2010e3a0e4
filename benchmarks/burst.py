"""How fast a burst of pods is bound to nodes that are all ready at once: the binder against the stock scheduler."""

import argparse

from benchmarks.binder_trial import REGISTERED, STOCK, race
from benchmarks.targets import exit_status, verdict

ON_EACH_NODE = [40, 60, 80, 124] * 25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=30, help=f"Each takes {len(ON_EACH_NODE)} pods.")
    plan = {f"node-{index:02}": ON_EACH_NODE for index in range(parser.parse_args().nodes)}
    rates = {}
    for name, options in {"binder": REGISTERED, "stock": STOCK}.items():
        # Waiting until the scheduler has refused each pod would take it another minute, and only slow it down.
        run = race(options, plan, boot_spread_seconds=0, all_tried_first=False)
        rates[name] = len(run.latencies) / run.seconds
        print(
            f"{name:7}{len(run.latencies)} pods in {run.seconds:.1f} s, {rates[name]:.0f} a second; "
            f"{len(run.stranded_millis)} stranded, {run.overbooked} overbooked; "
            f"extender CPU {run.extender_cpu_seconds:.2f} s"
        )
    ratio = rates["binder"] / rates["stock"]
    verdict("at least 5 times as fast", f"{ratio:.1f}", ratio >= 5)


if __name__ == "__main__":
    main()
    raise SystemExit(exit_status())
