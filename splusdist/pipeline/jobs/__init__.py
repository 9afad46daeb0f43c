"""Cluster jobs other than the main run."""
