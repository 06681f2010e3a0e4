"""The verdict on a manifest: errors, warnings and what it would replace."""
