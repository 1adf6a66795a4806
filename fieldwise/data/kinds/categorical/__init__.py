"""Categorical fields. Start at `kind.py`."""
