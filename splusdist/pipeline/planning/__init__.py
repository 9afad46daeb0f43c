"""Comparing what a run would publish with the current version, before any work starts."""
