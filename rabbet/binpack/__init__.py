"""Bin packing with prices, on arrays. It knows items and offerings, and nothing of Kubernetes."""
