"""What pending pods' volumes add to a plan: which free volume each claim gets, and which pods must share a node."""
