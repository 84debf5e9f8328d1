"""Polatis (HUBER+SUHNER) switches."""
