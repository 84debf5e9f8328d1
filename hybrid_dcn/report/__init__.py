"""Replaying a trace under each peer, and saying whether an optical switch would pay."""
