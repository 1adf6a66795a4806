"""Statistics of the train rows, and the transform that they define."""
