"""`rabbet doctor` and its checks."""
