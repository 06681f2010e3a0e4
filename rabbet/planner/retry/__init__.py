"""Further attempts, for when the first leaves pods waiting that other pods of the plan have kept from a node."""
