"""NodePools and NodeClaims as people write them, and their validation."""
