"""Plain, frozen values: what the rest of Rabbet talks about. No I/O."""
