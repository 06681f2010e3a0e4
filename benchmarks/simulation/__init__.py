"""The race's timed scenarios on paper: a cluster with a virtual clock, and either autoscaler on it."""
