"""What the three programs share as processes: settings, logs, probes and metrics."""
