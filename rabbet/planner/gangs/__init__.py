"""Gangs: planning all of their nodes or none, and seeing each launch through."""
