"""Comparing encoders: the plan, one cell's training, costs, ranks and the recommendation."""
