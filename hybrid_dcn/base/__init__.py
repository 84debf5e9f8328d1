"""Plumbing that knows nothing of networks: errors, tasks, workers, databases and checkpoints."""
