"""Mininet, the emulated optics and the workloads that run on them."""
