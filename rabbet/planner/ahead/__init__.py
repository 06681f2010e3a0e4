"""Launching ahead: the pods that workloads have asked for, and that their controllers have yet to create."""
