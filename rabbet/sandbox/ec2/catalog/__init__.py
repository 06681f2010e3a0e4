"""What the simulated region offers: images, instance types and prices."""
