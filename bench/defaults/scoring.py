"""The scores of one case: of the default, of the best explicit setting, and of scikit-image's methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage import restoration

import pnpfast

from .cases import Case

MAX_LOSS, MAX_DROP = 1.5, 0.1
"""In dB: how far the default should be at most under the best explicit setting, and under the input."""

MAX_NOISE_EXPONENT = 16
"""The search ends this many factors of √2 from where it began."""


class Scores(NamedTuple):
    """PSNR in dB."""

    input: float
    default: float
    best_explicit: float
    richardson_lucy: float
    wiener: float


def _measure_explicit_psnr(case: Case, noise: Any) -> float:
    masked = np.where(case.outliers.T, np.nan, case.measurement.T).T
    return case.measure_psnr(np.asarray(pnpfast.deblur(masked, case.psf, noise=noise, outliers=None).image))


def search_noise_levels(case: Case, first_level: float) -> dict[float, float]:
    """The PSNR, with the true outliers masked, at each `noise` that a hill climb in steps of 2 and then √2 visits."""
    scores: dict[int, float] = {}

    def measure_exponent(exponent: int) -> float:
        if exponent not in scores:
            scores[exponent] = _measure_explicit_psnr(case, first_level * 2 ** (exponent / 2))
        return scores[exponent]

    best = 0
    for step in (2, -2):
        while abs(best) < MAX_NOISE_EXPONENT and measure_exponent(best + step) > measure_exponent(best) + 0.005:
            best += step
    measure_exponent(best + 1 if measure_exponent(best + 2) > measure_exponent(best - 2) else best - 1)
    return {first_level * 2 ** (exponent / 2): score for exponent, score in sorted(scores.items())}


def _restore_padded_planes(case: Case, restore: Callable[[NDArray], NDArray]) -> NDArray:
    """Each plane's mirror image is appended all round and tapered to its mean, because the borders ring otherwise."""
    margin, planes = 2 * len(case.psf), []
    for plane in np.moveaxis(np.atleast_3d(case.measurement), 2, 0):
        taper = np.pad(np.pad(np.ones_like(plane), margin // 2, "edge"), margin // 2, "linear_ramp")
        padded = plane.mean() + taper * (np.pad(plane, margin, "symmetric") - plane.mean())
        planes.append(restore(padded)[margin:-margin, margin:-margin])
    return np.dstack(planes).reshape(case.truth.shape)


def score_peers(case: Case) -> tuple[float, float]:
    """Richardson-Lucy at its default 50 iterations, and the unsupervised Wiener filter."""
    peers = (
        lambda f: restoration.richardson_lucy(f.clip(1e-4), case.psf, clip=False),
        lambda f: restoration.unsupervised_wiener(f, case.psf, clip=False, rng=0)[0],
    )
    richardson_lucy, wiener = (case.measure_psnr(_restore_padded_planes(case, restore)) for restore in peers)
    return richardson_lucy, wiener


def score_pnpfast(case: Case) -> tuple[float, float, float]:
    """The input, the default, and the best of the searched noise levels and the true photon noise."""
    result = pnpfast.deblur(case.measurement, case.psf)
    first_level = max(float(np.hypot(result.noise, result.model_error)), case.noise)
    explicit = [*search_noise_levels(case, first_level).values()]
    if case.photons:
        explicit.append(_measure_explicit_psnr(case, case.photons))
    return case.measure_psnr(case.measurement), case.measure_psnr(np.asarray(result.image)), max(explicit)
