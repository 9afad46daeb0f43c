"""The output directory of a run: its manifest and its paths."""
