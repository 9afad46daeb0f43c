"""Physical quantities from redshifts: the side table `derived`, and the relations behind it."""
