"""Frozen copies of a run that need neither its directory nor this package."""
