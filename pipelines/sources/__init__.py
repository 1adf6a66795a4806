"""Reading a user's Delta, Parquet, CSV or JSON data as one table.

Start with `snapshot.py`, which pins what a job reads, and `source.py`, which opens that as a table. Each format has:

- a module that reads one file with Arrow (`csv_reader`, `parquet_reader`);
- a module that works out the columns of many files (`csv_folder`, `parquet_folder`);
- a table for the direct route, on which tasks read the files themselves (`csv_files`, `parquet_files`), or for Spark's
  route (`parquet_rows`, `spark_rows`). `pipelines/spark/scan.py` describes the two routes.
"""
