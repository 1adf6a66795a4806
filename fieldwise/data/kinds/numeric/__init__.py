"""Numeric fields. Start at `kind.py`."""
