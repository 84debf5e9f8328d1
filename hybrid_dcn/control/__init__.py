"""The control loop, and what connects it to switches, optics and the worker."""
