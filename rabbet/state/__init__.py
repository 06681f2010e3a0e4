"""Cluster state: from informers or listings to a snapshot."""
