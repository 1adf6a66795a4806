"""The arithmetic of the gates that decide whether a model is published."""
