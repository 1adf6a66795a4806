"""Models, and their training from shards. Nothing here needs Spark."""
