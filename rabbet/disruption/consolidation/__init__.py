"""Consolidation: replaces nodes with fewer or cheaper ones."""
