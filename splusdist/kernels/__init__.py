"""Numba functions on arrays, with one JIT configuration."""
