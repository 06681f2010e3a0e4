"""One controller for each stage of a NodeClaim's life. `rabbet/nodeclaim/` has their decisions."""
