"""A streaming writer for each format of result tables. Each returns the row count."""
