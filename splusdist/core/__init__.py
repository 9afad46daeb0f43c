"""Bands, columns, flags, settings, errors, hashing and coordinates. No data I/O."""
