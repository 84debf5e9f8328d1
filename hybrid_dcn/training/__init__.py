"""Sample generation, training runs and checkpoints."""
