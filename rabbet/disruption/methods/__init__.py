"""Disruption methods: one file for each reason that a node goes. Consolidation has a package of its own.

A voluntary method is a member of `command.Method`, a rule in `inputs.py` that gives it its candidates, and a function
here that `decide.decide` calls with them.
"""
