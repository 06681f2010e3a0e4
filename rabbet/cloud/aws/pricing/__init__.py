"""On-demand and spot prices."""
