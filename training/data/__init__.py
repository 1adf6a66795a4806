"""From shards to batches on a rank's device."""
