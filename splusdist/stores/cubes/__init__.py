"""Calibrated (band, y, x) Zarr cubes."""
