"""`rabbet sandbox` and `rabbet demo`."""
