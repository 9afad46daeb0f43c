"""The stretch of SDSS's RGB images (Lupton et al. 2004), in which Galaxy Zoo was classified.

A colour is its weighted band × SLOPE asinh(I / SOFTENING) / I, for their mean I.
The images have no flux scale, so the constants are estimates: they map the typical colours and size
of an SDSS elliptical at r = 16.5 to the median Galaxy Zoo 2 image of a round galaxy. Stored models
depend on them: never change one.
"""

BAND_WEIGHTS = (1.7, 1.0, 0.8)  # of g, r and i, which become blue, green and red
SOFTENING = 0.28  # nanomaggies per square arcsec
SLOPE = 0.15
