"""The commands' options, printing and exit statuses."""
