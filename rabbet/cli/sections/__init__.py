"""The parts of their output that several commands print."""
