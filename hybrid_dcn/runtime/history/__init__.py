"""The past: snapshots and events, in a file of their own that forwarding never depends on."""
