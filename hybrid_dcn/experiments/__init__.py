"""The papers' experiments. A module here lists its own in `EXPERIMENTS`, and is found by itself."""
