"""The seeded workloads of the race: which services run, and when each is scaled or rolled out."""

from typing import NamedTuple

import numpy as np

from benchmarks.workloads import Service, random_services

BOOT_SECONDS, START_SECONDS, STOP_SECONDS = 30, 5, 5
TIDE_MINUTES, TROUGH, NOISE, PHASE_MINUTES = 40, 0.4, 0.05, 2


class Change(NamedTuple):
    at: float
    service: str
    replicas: int
    revision: int = 0
    """A new one starts a rolling update."""


class Scenario(NamedTuple):
    services: list[Service]
    changes: list[Change]
    counted_from: float
    ends: float
    starts_when_ready: bool
    """Whether the clock starts when the first pods are Ready, or when they are asked for."""


def services(count, pods, random):
    """A third spread over zones, and some small ones keep their pods on different hosts."""
    return [
        each._replace(
            cpu_millis=min(each.cpu_millis, 3000),
            spreads_over_zones=index % 3 == 0,
            one_per_node=index % 3 == 1 and each.replicas <= 4,
        )
        for index, each in enumerate(random_services(count, pods, random))
    ]


def shrink(seed):
    """400 pods start at once. After 6 minutes each service loses a random share, about half in all."""
    random = np.random.default_rng([seed, 1])
    first = services(30, 400, random)
    changes = [Change(360, each.name, max(1, round(each.replicas * random.uniform(0.15, 0.85)))) for each in first]
    return Scenario(first, changes, counted_from=360, ends=360 + 900, starts_when_ready=False)


def waves(seed):
    """One tide from 40% to 100% of 600 pods and back, changing once a minute, with a rollout every two."""
    random = np.random.default_rng([seed, 2])
    at_peak = services(40, 600, random)
    peaks, phases = np.array([each.replicas for each in at_peak]), random.normal(0, PHASE_MINUTES, len(at_peak))

    def wanted(minute):
        tide = TROUGH + (1 - TROUGH) * (1 - np.cos(2 * np.pi * (minute - phases) / TIDE_MINUTES)) / 2
        return np.maximum(1, np.rint(peaks * tide * random.normal(1, NOISE, len(peaks)))).astype(int).tolist()

    first = [each._replace(replicas=count) for each, count in zip(at_peak, wanted(0), strict=True)]
    states, changes = [(each.replicas, 0) for each in first], []
    for minute in range(1, TIDE_MINUTES):
        rolled = random.integers(len(first)) if minute % 2 == 0 else None
        for index, count in enumerate(wanted(minute)):
            state = (count, states[index][1] + int(index == rolled))
            if state != states[index]:
                changes.append(Change(minute * 60, first[index].name, *state))
            states[index] = state
    return Scenario(first, changes, counted_from=0, ends=TIDE_MINUTES * 60, starts_when_ready=True)


def burst(seed):
    return services(90, 3000, np.random.default_rng([seed, 3]))


def scale(seed):
    """One service of 1,000 pods, which spreads over zones at even seeds."""
    random = np.random.default_rng([seed, 4])
    cpu_millis = int(random.choice([250, 500, 750, 1000]))
    return Service("web", 1000, cpu_millis, cpu_millis * int(random.integers(1, 5)), spreads_over_zones=seed % 2 == 0)


TIMED = {"shrink": shrink, "waves": waves}
