"""Reading a user's Delta, Parquet, CSV or JSON data as one table."""
