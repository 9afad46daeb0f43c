"""Photometry, non-parametric statistics and the Sérsic fit of one galaxy."""
