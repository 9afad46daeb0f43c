"""PSF-convolved profiles as mixtures of Gaussians, and their least-squares fits."""
