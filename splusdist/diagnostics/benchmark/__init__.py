"""Timing the pipeline on a cluster, and projecting the cost of the whole survey."""
