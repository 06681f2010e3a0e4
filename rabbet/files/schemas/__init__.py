"""Checks of Kubernetes' own kinds in files."""
