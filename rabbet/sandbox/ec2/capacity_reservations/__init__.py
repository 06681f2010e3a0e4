"""Capacity reservations, capacity blocks and interruptible capacity reservations."""
