"""Nightly runs: the data plan of a config with a `window`, and what it needs to know about days."""
