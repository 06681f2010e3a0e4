"""Read-only questions about a cluster: why, status, diff and doctor."""
