"""Switches and links simulated in Python, to run the real controller with no root."""
