"""The library behind Rabbet's three programs. Its modules are internal, and may change in any release."""
