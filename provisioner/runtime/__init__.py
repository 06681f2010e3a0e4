"""What every controller is given: informers, leadership, saved state and writes."""
