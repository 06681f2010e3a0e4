"""Observe mode: beside Karpenter, keeps in memory the nodes that Rabbet would have had, and both bills."""
