"""Survey images to patches: discovery, headers, FITS decoding, zero points and targets."""
