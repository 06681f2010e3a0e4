"""Splits a very large input into batches of bounded size, so that work grows no faster than the input.

Planning costs the offerings times the kinds of pod, and tenants that avoid each other cost the square of their number.
Such inputs are nearly always made of parts that could not share a node anyway, and those are planned one by one.
"""
