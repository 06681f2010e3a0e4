"""The rabbet command."""
