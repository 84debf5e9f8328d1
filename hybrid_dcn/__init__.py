"""The system, free of any OpenFlow framework."""
