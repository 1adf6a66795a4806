"""The reports of a run and of a comparison: one HTML file each, which opens offline."""
