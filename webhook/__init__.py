"""The admission webhook and its audit log."""
