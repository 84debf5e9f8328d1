"""KD-NO: where VMs run, which circuits they need, and which VM pairs use them."""
