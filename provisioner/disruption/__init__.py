"""Carries out what `rabbet.planner.disruption` decides."""
