"""Scale-down: which nodes to disrupt, and why the others stay. Pure functions of a snapshot and a time."""
