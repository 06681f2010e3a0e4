"""The library behind Rabbet's three programs. Its modules are internal: see docs/reliability.md for what is stable."""
