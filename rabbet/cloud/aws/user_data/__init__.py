"""User data, which makes an instance join the cluster. `render.py` picks the module for each AMI family."""
