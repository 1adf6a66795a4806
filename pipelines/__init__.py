"""The steps that run on Spark."""
