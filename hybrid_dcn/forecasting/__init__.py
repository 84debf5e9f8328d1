"""Forecasts of VM load and traffic, several periods ahead."""
