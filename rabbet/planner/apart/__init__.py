"""Keeps the replicas of a workload on several nodes and in several zones, by rearranging a finished plan."""
