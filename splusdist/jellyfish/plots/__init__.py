"""The plots of the jellyfish study. Each function returns a figure and writes no file."""
