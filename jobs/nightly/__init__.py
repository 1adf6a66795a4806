"""Runs over a window of days."""
