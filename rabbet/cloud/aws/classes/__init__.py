"""Looks up what an EC2NodeClass selects, makes what it needs, and says whether it is ready."""
