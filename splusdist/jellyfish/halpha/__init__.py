"""The pixel-level measurements of the jellyfish study. The entry point is `measure`."""
