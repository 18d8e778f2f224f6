"""Estimation of the PSF from the blurred image itself."""
