"""The kinds that a cluster can do without, as people write them."""
