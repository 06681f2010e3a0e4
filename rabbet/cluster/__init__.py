"""Builds the planner's snapshot, from watch caches or from files."""
