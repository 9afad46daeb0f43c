"""Image primitives on plain arrays: filters, regions, apertures, noise and PSFs."""
