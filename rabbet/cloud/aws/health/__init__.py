"""What AWS says of the health of instances and of zones."""
