"""The Kubernetes client: requests, informers, work queues, leader election and Events."""
