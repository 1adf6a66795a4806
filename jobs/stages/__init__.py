"""The stages of a run. Each reuses its stored result, or computes and stores it."""
