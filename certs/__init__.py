"""CA and serving certificates: issue, store, rotate and reload."""
