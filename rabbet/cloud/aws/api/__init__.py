"""The EC2NodeClass and instance hardware, with no I/O."""
