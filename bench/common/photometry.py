"""Aperture photometry of a simulated grid of stars."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from scipy.signal import fftconvolve

from pnpfast import psf

STAR_PSF = psf.moffat(3.5)
CELL_SIDE = 32
APERTURE_RADIUS, ANNULUS_RADII = 7, (10, 14)
DETECTION_THRESHOLD = 5
"""A local maximum of the sky is a false detection if it exceeds the true sky by this many σ of the input."""

_RADII = np.hypot(*(np.indices((CELL_SIDE, CELL_SIDE)) - CELL_SIDE // 2))
_APERTURE = _RADII <= APERTURE_RADIUS
_ANNULUS = (ANNULUS_RADII[0] < _RADII) & (ANNULUS_RADII[1] > _RADII)


class StarGrid(NamedTuple):
    """Each cell of `CELL_SIDE`² pixels has one star at its centre. Values are in photons."""

    f: NDArray
    sky: NDArray
    stars: NDArray
    noise: NDArray  # `f` less its expected value


def simulate_star_grid(snr: float, sky_range: tuple[float, float], cell_count: int = 10, seed: int = 0) -> StarGrid:
    """Return `cell_count`² stars whose aperture has a signal-to-noise ratio of `snr`. The sky rises diagonally."""
    side = cell_count * CELL_SIDE
    sky = np.interp(np.indices((side, side)).sum(0), (0, 2 * side - 2), sky_range)
    fluxes = snr**2 / 2 + np.sqrt(snr**4 / 4 + snr**2 * _APERTURE.sum() * sky)
    stars = fluxes * np.tile(_RADII == 0, (cell_count, cell_count))
    expected = fftconvolve(stars, STAR_PSF, "same").clip(0) + sky
    f = np.random.default_rng(seed).poisson(expected)
    return StarGrid(f.astype(np.float32), sky, stars, f - expected)


def _split_cells(image: NDArray) -> NDArray:
    return image.reshape(-1, CELL_SIDE, len(image) // CELL_SIDE, CELL_SIDE).swapaxes(1, 2).reshape(-1, *_RADII.shape)


def measure_photometry(image: NDArray, grid: StarGrid) -> dict[str, float]:
    """Return the stars' relative flux, the mean sky error of their annuli in σ, and the false detections.

    The reference flux includes the noise that fell into the aperture, so that a few stars suffice to show a bias.
    """
    excess = image - grid.sky
    cells, sigma = _split_cells(excess), np.sqrt(grid.sky)
    sky_errors = np.median(cells[:, _ANNULUS], 1)
    fluxes = cells[:, _APERTURE].sum(1) - _APERTURE.sum() * sky_errors
    noise_cells = _split_cells(grid.noise)
    noise_fluxes = noise_cells[:, _APERTURE].sum(1) - _APERTURE.sum() * noise_cells[:, _ANNULUS].mean(1)
    is_detection = (excess == maximum_filter(excess, 5)) & (excess > DETECTION_THRESHOLD * sigma)
    return {
        "flux": float(fluxes.sum() / (grid.stars.sum() + noise_fluxes.sum())),
        "sky error": float(np.mean(sky_errors / _split_cells(sigma).mean((1, 2)))),
        "false detections": int(_split_cells(is_detection)[:, ~_APERTURE].sum()),
    }
