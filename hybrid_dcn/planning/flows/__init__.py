"""Planning for traffic that is a few large flows, each of which takes one path whole."""
