"""Reading a lake into Parquet, and searching the results."""
