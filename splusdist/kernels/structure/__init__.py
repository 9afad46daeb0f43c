"""Fits of one Sérsic profile, and of a bulge plus a disc, to all bands of a galaxy at once."""
