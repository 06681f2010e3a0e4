"""Reads the files that `-f` names, and turns them into the objects that a cluster would hold."""
