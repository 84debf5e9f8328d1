"""Tests of the fabric file, the machine, the switches and the optics. None changes anything."""
