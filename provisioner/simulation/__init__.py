"""A cluster in memory, on which the provisioner's own controllers run: for observe mode, and for the benchmarks."""
