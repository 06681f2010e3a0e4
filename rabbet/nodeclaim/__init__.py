"""The decisions in a NodeClaim's life, as pure functions of values and a time. The provisioner carries them out."""
