"""Capacity reservations: which a NodeClass selects, how many instances each has free, and how Fleet uses them."""
