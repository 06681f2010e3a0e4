"""Decisions about a disruption that is under way: whether it goes on or rolls back, and which pods go next."""
