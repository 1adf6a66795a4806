"""The bundle, and scoring with it."""
