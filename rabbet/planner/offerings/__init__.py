"""The offerings that can be launched, as arrays."""
