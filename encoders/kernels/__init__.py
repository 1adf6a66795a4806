"""Fused forms of the operations in `encoders.lookup`."""
