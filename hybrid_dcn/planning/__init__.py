"""Choosing circuits and routing, and scoring the choice."""
