"""Bin packing when part of the price is paid already."""
