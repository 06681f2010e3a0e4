"""The changes to a node that more than one program makes."""
