"""Where instances run and how they fare there: placement groups, interfaces, status checks and zonal shifts."""
