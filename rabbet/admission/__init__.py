"""The verdict on a manifest: errors, warnings and the nodes that it would replace."""
