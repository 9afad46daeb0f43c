"""Synthetic fields with known truth, in the survey's file format.

The entry points are `fields.simulate_fields`, `cluster.simulate_cluster` and `stamps.galaxy_stamp`.
A seed determines every pixel, so changing the order of random draws changes the output.
"""
