"""The plain data that the other packages exchange: networks, plans, demand and requests."""
