"""Scale-up: turns pending pods into NodeClaims."""
