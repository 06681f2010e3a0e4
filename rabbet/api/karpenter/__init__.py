"""Karpenter's kinds, and what Rabbet stores on them."""
