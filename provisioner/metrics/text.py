"""Gauges with a series for each object, as text.

prometheus_client checks and escapes every label of every sample, which for 20,000 pods takes seconds at each scrape.
"""

from collections.abc import Iterable, Iterator

Series = tuple[str, float]
"""The labels, as `joined` gives them, and the value."""


def gauge(name: str, meaning: str, series: Iterable[Series]) -> Iterator[str]:
    yield f"# HELP {name} {meaning}\n# TYPE {name} gauge\n"
    for labels, value in series:
        yield f"{name}{{{labels}}} {value}\n"


def joined(labels: Iterable[tuple[str, str]]) -> str:
    return ",".join(f'{name}="{escaped(value)}"' for name, value in labels)


def escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
