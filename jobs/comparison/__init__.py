"""Running a comparison of encoders."""
