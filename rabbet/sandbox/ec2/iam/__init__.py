"""Whether the simulated role may make a call."""
