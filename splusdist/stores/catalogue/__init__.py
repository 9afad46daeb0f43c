"""The HATS catalogue: its layout, schema, lookup files and metadata."""
