"""Reads manifests from files, and turns them into the objects that a cluster would hold."""
