"""Simulated launches: fleets, launch templates and spot requests."""
