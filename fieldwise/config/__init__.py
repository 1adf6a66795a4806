"""A run's config: its keys, their defaults and limits, and how it is loaded."""
