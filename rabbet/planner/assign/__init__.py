"""Stage 1 of a plan: assigns pods to existing nodes and to topology domains."""
