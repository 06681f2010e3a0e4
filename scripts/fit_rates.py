"""Fits the bundled rates of each instance family to a price file, and reports their error.

python scripts/fit_rates.py PRICES.csv

Families that the file lacks keep their rates.
"""

import itertools
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.pricing.estimate import RATES_PATH, FamilyRates, family_rates
from rabbet.cloud.aws.pricing.price_file import read_prices

# Of a type's vCPUs, GiB and devices. Simpler models come first, and win ties.
MODELS = ((1,), (0,), (0, 1), (1, 2), (0, 2), (0, 1, 2))


def error(rates: FamilyRates, hardware: Hardware, prices: Mapping[str, float]) -> float:
    return abs(rates.price(hardware) / prices[hardware.name] - 1)


def exact_fits(types: Sequence[Hardware], prices: Mapping[str, float]) -> Iterator[FamilyRates]:
    """A fit with the least absolute error passes through as many points as it has terms, so these include it."""
    amounts = np.array([(hardware.vcpus, hardware.memory_mib / 1024, hardware.devices) for hardware in types])
    paid = np.array([prices[hardware.name] for hardware in types])
    for terms in MODELS:
        for points in itertools.combinations(range(len(types)), len(terms)):
            system = amounts[np.ix_(points, terms)]
            if abs(np.linalg.det(system)) > 1e-3:
                rates = np.zeros(3)
                rates[list(terms)] = np.linalg.solve(system, paid[list(points)])
                if (rates >= 0).all():
                    yield FamilyRates(*(float(f"{rate:.6g}") for rate in rates))


def fit(types: Sequence[Hardware], prices: Mapping[str, float]) -> FamilyRates:
    return min(exact_fits(types, prices), key=lambda rates: round(sum(error(rates, s, prices) for s in types), 3))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    prices = read_prices(sys.argv[1], "us-east-1").on_demand
    families: dict[str, list[Hardware]] = defaultdict(list)
    for hardware in bundled_hardware().values():
        if hardware.name in prices:
            families[hardware.family].append(hardware)
    rates = {family: fit(types, prices) for family, types in sorted(families.items())}
    lines = [msgspec.json.encode({family: each})[1:-1] for family, each in sorted({**family_rates(), **rates}.items())]
    RATES_PATH.write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")

    fitted = [error(rates[family], hardware, prices) for family, types in families.items() for hardware in types]
    left_out = [
        error(fit([other for other in types if other is not hardware], prices), hardware, prices)
        for types in families.values()
        if len(types) > 1
        for hardware in types
    ]
    for title, errors in (("fitted", fitted), ("each type left out of its own fit", left_out)):
        print(f"{title}: {len(errors)} types, mean error {statistics.mean(errors):.2%}, worst {max(errors):.0%}")


if __name__ == "__main__":
    main()
