"""Tables of problems -> the Parquet files that verl trains on, and what is wrong with such files."""
