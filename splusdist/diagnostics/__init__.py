"""Completeness by injection, and the cluster benchmark."""
