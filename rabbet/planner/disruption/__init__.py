"""Which nodes should go, and why the others stay. Pure: every answer follows from a snapshot and a time."""
