"""Runs the controller against real time, threads, storage and worker processes."""
