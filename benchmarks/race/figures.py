"""What a run is judged by, from EC2's record of instances and the API server's own counts."""

from itertools import pairwise

import numpy as np

STEP_SECONDS = 15


def bill_at(instances, at):
    """Dollars an hour. Each instance is its price, its launch time and its end, which is None while it runs."""
    return sum(price for price, launched, ended in instances if launched <= at and (ended is None or at < ended))


def mean_bill(instances, start, end):
    spans = ((price, min(end, end if ended is None else ended) - max(start, at)) for price, at, ended in instances)
    return sum(price * seconds for price, seconds in spans if seconds > 0) / (end - start)


def timed_figures(scenario, instances, evictions, waiting):
    """`evictions` are (time, total so far), and `waiting` are (time, pods that are wanted and not Ready)."""
    start, end = scenario.counted_from, scenario.ends
    times = np.arange(start, end + 1, STEP_SECONDS)
    totals = np.interp(times, *zip(*evictions, strict=True))
    spans = ((count, min(later, end) - max(at, start)) for (at, count), (later, _) in pairwise(waiting))
    figures = {
        "mean bill": mean_bill(instances, start, end),
        "bill at the end": bill_at(instances, end),
        "evictions": float(totals[-1] - totals[0]),
        "launches": sum(start <= at < end for _, at, _ in instances),
        "pod-seconds not Ready": sum(count * seconds for count, seconds in spans if seconds > 0),
    }
    if not scenario.starts_when_ready:
        ready_at = next((at for (_, before), (at, count) in pairwise(waiting) if before and not count), end)
        figures |= {"bill of the first batch": bill_at(instances, ready_at), "seconds until all are Ready": ready_at}
    series = {
        "minutes": ((times - start) / 60).tolist(),
        "bill": [bill_at(instances, at) for at in times],
        "evictions": (totals - totals[0]).tolist(),
    }
    return {"figures": figures, "series": series}


def observed_figures(first, last):
    """What observe mode counted between two of its observations."""
    hours, figures = (last.observed_seconds - first.observed_seconds) / 3600, {}
    for name, before, after in (("observed", first.karpenter, last.karpenter), ("forecast", first.rabbet, last.rabbet)):
        figures[f"{name} mean bill"] = (after.cost - before.cost) / hours
        figures[f"{name} evictions"] = after.evictions - before.evictions
    return figures
