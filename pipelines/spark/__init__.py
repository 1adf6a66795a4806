"""The Spark session, its jars, and scans of a table."""
