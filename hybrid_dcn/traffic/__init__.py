"""Demand matrices: readers, generators and estimation."""
