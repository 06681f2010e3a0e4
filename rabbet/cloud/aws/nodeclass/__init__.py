"""Resolves an EC2NodeClass: looks up what it selects, makes what it needs, and says whether it is ready."""
