"""Cluster start-up, the worker pool and the execution of task graphs."""
