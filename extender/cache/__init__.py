"""The extender's scheduler cache: pods by node, with assumed binds and open reservations."""
