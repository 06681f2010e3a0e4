"""Talking to the API server: requests, watch caches, work queues, Leases and Events."""
