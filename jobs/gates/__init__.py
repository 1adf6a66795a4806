"""The checks that decide whether a model is trained, and whether it is published."""
