"""Scale-up: which nodes to launch for pending pods. Pure functions of a snapshot."""
