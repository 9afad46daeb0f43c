"""Model bundles: weights, preprocessing and provenance."""
