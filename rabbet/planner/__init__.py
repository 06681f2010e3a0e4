"""Decisions as pure functions of a snapshot: no I/O and no clock."""
