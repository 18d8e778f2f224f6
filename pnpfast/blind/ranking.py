"""The choice among candidate PSFs: how much each lowers the spectrum's misfit, less a penalty for its freedom.

A free-form PSF can imitate the scene's own spectrum, the more so the more taps it has. The constants are fitted to
simulated blurs.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .parametric import Candidate
from .spectrum import SpectrumModel

IDENTITY = Candidate("none", (), np.ones((1, 1)))

GAUSSIAN_PENALTY, ZEROS_PENALTY, PENALTY_PER_PIXEL = 0.15, 0.3, 0.02
"""In the log of the misfit. The zeros of a disk or a line may be a texture's, so it pays more, and for its width."""

SHAKE_PENALTY, PENALTY_PER_ROOT = 0.2, 0.03
"""The second multiplies Σ√psf, which is the root of the tap count for equal taps."""

LENS_SOFTNESS = 1.0
"""In pixels. A shake is also scored with this Gaussian, so that a soft lens alone does not outscore it."""

INITIAL_PREFERENCE = 0.1

REFERENCE_AREA = 256**2
"""The penalties that grow with a PSF are for an image of this many pixels, and fall with the root of its side."""

MIN_DEVIATION = 0.85
"""In pixels. A narrower PSF cannot be told from the softness of a sharp photograph."""


def _measure_deviation(psf: NDArray) -> float:
    """The standard deviation of `psf` along its longest axis."""
    covariance = np.cov(np.indices(psf.shape).reshape(2, -1), aweights=abs(psf).ravel(), bias=True)
    return float(np.linalg.eigvalsh(covariance)[-1].clip(0) ** 0.5)


def _compute_penalty(candidate: Candidate, area: int) -> float:
    size_weight = (REFERENCE_AREA / area) ** 0.25
    match candidate.model:
        case "none":
            return 0
        case "gaussian":
            return GAUSSIAN_PENALTY
        case "disk" | "motion":
            return ZEROS_PENALTY + size_weight * PENALTY_PER_PIXEL * _measure_deviation(candidate.psf)
    penalty = SHAKE_PENALTY + size_weight * PENALTY_PER_ROOT * np.sqrt(abs(candidate.psf)).sum()
    return penalty - INITIAL_PREFERENCE * (candidate.model == "initial")


def _compute_log_misfits(psfs: list[NDArray], spectra: list[SpectrumModel]) -> NDArray:
    return np.log([spectrum.compute_misfits(psfs) for spectrum in spectra]).mean(0)


def rank_by_evidence(candidates: list[Candidate], spectra: list[SpectrumModel], area: int) -> list[Candidate]:
    """The best candidate of each model, best first, for an image of `area` pixels that has those `spectra`.

    The identity is among them unless there is an initial PSF, and comes first if the best one is that narrow.
    """
    has_identity = all(candidate.model != "initial" for candidate in candidates)
    candidates = [IDENTITY] * has_identity + candidates
    scores = _compute_log_misfits([candidate.psf for candidate in candidates], spectra)
    if shakes := [index for index, candidate in enumerate(candidates) if candidate.model == "shake"]:
        softened = [ndimage.gaussian_filter(np.pad(candidates[index].psf, 4), LENS_SOFTNESS) for index in shakes]
        scores[shakes] = np.minimum(scores[shakes], _compute_log_misfits(softened, spectra))
    scores += [_compute_penalty(candidate, area) for candidate in candidates]
    ranked = [candidates[index] for index in scores.argsort()]
    if has_identity and _measure_deviation(ranked[0].psf) < MIN_DEVIATION:
        ranked.insert(0, IDENTITY)
    best_by_model: dict[str, Candidate] = {}
    for candidate in ranked:
        best_by_model.setdefault(candidate.model, candidate)
    return list(best_by_model.values())
