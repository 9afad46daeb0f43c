"""The sky and the PSF of a patch, as smooth functions of position."""
