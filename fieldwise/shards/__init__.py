"""The shard format: the packed rows that Spark writes and training reads."""
