"""Where the money goes: the answers of `rabbet cost` and `rabbet report`."""
