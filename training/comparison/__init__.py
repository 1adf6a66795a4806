"""Comparing encoders: the plan, the training of one cell, costs, ranks and the recommendation.

A cell is one training run, with one dataset, encoder, backbone, scaling and seed. A trial is a run that tries one
candidate, which is a set of options for an encoder. A pair is a dataset with a backbone; encoders are ranked within it.
"""
