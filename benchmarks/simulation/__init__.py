"""The race's timed scenarios in simulation: a cluster with a virtual clock, and either autoscaler on it."""
