"""Rabbet beside the real Karpenter on the sandbox, set up as managed EKS is. `python -m benchmarks.race --help`"""
