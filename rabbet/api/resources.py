"""Amounts of resources as whole numbers: CPU in millicores, memory and storage in bytes, the rest as counts."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping

from rabbet.api.quantity import Quantity, format_bytes, format_millis, scaled

CPU = "cpu"
MEMORY = "memory"
STORAGE = "ephemeral-storage"
PODS = "pods"
NODES = "nodes"  # Only in a NodePool's limits and usage.
MIB = 2**20
GIB = 2**30


class Resources(Mapping[str, int]):
    """A resource list, immutable and hashable. A resource that is not listed counts as zero."""

    __slots__ = ("_amounts", "_hash")

    def __init__(self, amounts: Mapping[str, int] | None = None) -> None:
        self._amounts = dict(amounts) if amounts else {}
        self._hash: int | None = None

    @classmethod
    def parse(cls, quantities: Mapping[str, Quantity]) -> "Resources":
        return cls({name: scaled(quantity, 1000 if name == CPU else 1) for name, quantity in quantities.items()})

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> "Resources":
        amounts: dict[str, int] = {}
        for part in parts:
            for name, amount in part._amounts.items():
                amounts[name] = amounts.get(name, 0) + amount
        return cls(amounts)

    def items(self) -> ItemsView[str, int]:
        # Several times quicker than the view that Mapping provides.
        return self._amounts.items()

    def of(self, name: str) -> int:
        return self._amounts.get(name, 0)

    def fits_in(self, available: "Resources") -> bool:
        """Whether the requests fit.

        As in the scheduler, a request of zero fits even where the resource is overcommitted.
        """
        free = available._amounts
        return all(amount <= 0 or amount <= free.get(name, 0) for name, amount in self._amounts.items())

    def lacking_in(self, available: "Resources") -> list[str]:
        return sorted(name for name, amount in self._amounts.items() if amount > 0 and amount > available.of(name))

    def at_least(self, other: "Resources") -> "Resources":
        """The larger amount of each resource."""
        return Resources({name: max(self.of(name), other.of(name)) for name in {**self._amounts, **other._amounts}})

    def to_quantities(self) -> dict[str, str]:
        return {name: _quantity(name, amount) for name, amount in sorted(self._amounts.items())}

    def __add__(self, other: "Resources") -> "Resources":
        return Resources.total((self, other))

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources({name: amount * count for name, amount in self._amounts.items()})

    def __getitem__(self, name: str) -> int:
        return self._amounts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._amounts)

    def __len__(self) -> int:
        return len(self._amounts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resources) and self._amounts == other._amounts

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self._amounts.items()))
        return self._hash

    def __repr__(self) -> str:
        return f"Resources({self.to_quantities()})"


NOTHING = Resources()


def gpus_in(resources: Resources) -> int:
    """The GPUs of every vendor."""
    return sum(amount for name, amount in resources.items() if name.endswith("/gpu"))


def _is_bytes(name: str) -> bool:
    return name in (MEMORY, STORAGE) or name.startswith("hugepages-")


def _quantity(name: str, amount: int) -> str:
    if name == CPU:
        return format_millis(amount)
    return format_bytes(amount) if _is_bytes(name) else str(amount)


def readable_amount(name: str, amount: int) -> str:
    """A rounded amount for messages: "7.91", "14.2Gi", "2"."""
    if name == CPU:
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    if not _is_bytes(name) or abs(amount) < MIB:
        return str(amount)
    size, unit = (amount / GIB, "Gi") if abs(amount) >= GIB else (amount / MIB, "Mi")
    return f"{size:.2f}".rstrip("0").rstrip(".") + unit
