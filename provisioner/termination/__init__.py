"""Drains a deleted node, terminates its instance and removes the finalizers."""
