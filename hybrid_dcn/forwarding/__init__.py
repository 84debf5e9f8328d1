"""Compiling a plan to rules, and the safe order between two plans."""
