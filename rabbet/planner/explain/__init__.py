"""Explains why a pod got no node, with one refusal for each NodePool."""
