"""Metrics of a model, and what it has learnt about each field."""
