"""Turns documents into a cluster's objects."""
