"""Stage 2 of a plan: packs the remaining pods onto new nodes."""
