"""Drivers for optical circuit switches."""
