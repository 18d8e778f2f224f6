"""Searches for the parameters of lens softness, defocus and straight motion that best explain a spectrum."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import psf
from .spectrum import SpectrumModel

GAUSSIAN_GRID, DISK_GRID = np.geomspace(0.4, 5.5, 11), np.geomspace(1, 12, 23)
"""In the spectrum's pixels. A disk's zeros need a finer grid."""

REFINEMENT_STEPS = (0.4, 0.16)
"""As fractions of the grid's step."""

GAUSSIAN_SHRINKAGE = 0.95
"""The scene's own softness adds to the fitted width, and too wide a PSF does more harm than too narrow a one."""

SHORT_MOTIONS = list(product((3.5, 5.5), range(0, 180, 30)))
"""Lengths and angles. Longer motion is found in the cepstrum."""

ECHO_COUNT, MIN_MOTION_LENGTH = 3, 2
MOTION_STEPS = (1, 0.5, 0.25)
"""In the spectrum's pixels, along and across the motion."""


class Candidate(NamedTuple):
    """A PSF that may explain an image."""

    model: str  # "none", "shake", "initial", "roll", "corners", or a function of `pnpfast.psf`
    parameters: tuple[float, ...]  # of that function
    psf: NDArray  # (y, x), or for roll and corners a grid (rows, columns, y, x)


def create_candidate(model: str, *parameters: float) -> Candidate:
    """Parameters are rounded, so that those that are reported give the same PSF."""
    rounded = tuple(round(float(parameter), 2) for parameter in parameters)
    return Candidate(model, rounded, getattr(psf, model)(*rounded))


def _select_best(spectrum: SpectrumModel, candidates: Sequence[Candidate]) -> Candidate:
    return candidates[int(spectrum.compute_misfits([candidate.psf for candidate in candidates]).argmin())]


def _search_width(spectrum: SpectrumModel, model: str, grid: NDArray, max_width: float) -> Candidate:
    def select_width(widths: NDArray) -> Candidate:
        return _select_best(spectrum, [create_candidate(model, x) for x in np.unique(widths.clip(max=max_width))])

    best = select_width(spectrum.ratio * grid)
    for step in REFINEMENT_STEPS:
        best = select_width(best.parameters[0] * (grid[1] / grid[0]) ** np.array([-step, 0, step]))
    return best


def fit_gaussian(spectrum: SpectrumModel, max_size: int) -> Candidate:
    (sigma,) = _search_width(spectrum, "gaussian", GAUSSIAN_GRID, ((max_size - 1) // 2) / 4).parameters
    return create_candidate("gaussian", GAUSSIAN_SHRINKAGE * sigma)


def fit_disk(spectrum: SpectrumModel, max_size: int) -> Candidate:
    return _search_width(spectrum, "disk", DISK_GRID, (max_size - 1) // 2)


def fit_motion(spectrum: SpectrumModel, max_size: int) -> Candidate:
    max_length = (max_size - 1) // 2 * 2 - 1

    def create_motion(length: float, degrees: float) -> Candidate:
        return create_candidate("motion", max(min(length, max_length), MIN_MOTION_LENGTH), degrees % 180)

    starts = [*spectrum.find_echoes(ECHO_COUNT), *((spectrum.ratio * x, angle) for x, angle in SHORT_MOTIONS)]
    point = np.array(_select_best(spectrum, [create_motion(*start) for start in starts]).parameters)
    for step in MOTION_STEPS:  # each moves to the minimum of a parabola along either parameter
        steps = step * spectrum.ratio * np.array([1, 45 / point[0]])
        points = [point, *(point + np.diag(steps)), *(point - np.diag(steps))]
        misfits = spectrum.compute_misfits([create_motion(*x).psf for x in points])
        centre, above, below = np.split(misfits, [1, 3])
        point += steps * np.clip((below - above) / np.maximum(2 * (above + below - 2 * centre), 1e-6), -1.5, 1.5)
        point[0] = max(point[0], MIN_MOTION_LENGTH)
    return create_motion(*point)


FITS: dict[str, Callable[[SpectrumModel, int], Candidate]] = {
    "gaussian": fit_gaussian,
    "disk": fit_disk,
    "motion": fit_motion,
}
