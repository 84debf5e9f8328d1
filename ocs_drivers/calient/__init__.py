"""Calient S-series switches."""
