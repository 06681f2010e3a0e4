"""Bin packing with prices, on arrays. It knows items and offers, and nothing of Kubernetes."""
