"""Carries out what `rabbet.disruption` decides."""
