"""Launches instances with EC2 Fleet, and handles its errors."""
