"""One file for each reason to disrupt a node. Consolidation has its own package."""
