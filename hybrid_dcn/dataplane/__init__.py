"""What the controller needs of a network, and what its implementations share."""
