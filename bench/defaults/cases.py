"""Random cases: a scene, a PSF that may be wrong, and any combination of noise, compression and outliers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, signal

from pnpfast import PoissonGaussian, psf
from training.psf_bank import draw_shake
from training.synthetic import draw_log_uniform

from ..common.captures import store_as_8_bit
from .scenes import SYNTHETIC_SUBJECTS, draw_photograph

SUBJECT_SHARES = {"photograph": 0.44, "document": 0.14, "microscopy": 0.16, "astronomy": 0.14, "CT": 0.12}
SIDE_SHARES = {32: 0.08, 48: 0.08, 64: 0.14, 96: 0.2, 128: 0.25, 192: 0.14, 256: 0.09, 512: 0.015, 1024: 0.005}

PSF_FAMILIES: dict[str, Callable[[float, float], NDArray]] = {
    "gaussian": lambda scale, _: psf.gaussian(1.4 * scale),
    "moffat": lambda scale, _: psf.moffat(2.6 * scale, 4.5),
    "disk": lambda scale, _: psf.disk(2.8 * scale),
    "motion": lambda scale, degrees: psf.motion(9 * scale, degrees),
}
"""Functions of a scale and an angle. The three round families have about the same width at one scale."""

MIN_CONTRAST = 0.05
"""A scene with a smaller range is drawn again: the best restoration of an empty frame is a constant."""

OUTLIER_MARGIN = 3
"""Pixels within this distance of an outlier are not scored."""


class Case(NamedTuple):
    subject: str
    family: str
    degradations: tuple[str, ...]
    truth: NDArray
    measurement: NDArray
    psf: NDArray  # as the solver receives it
    outliers: NDArray  # (H, W)
    noise: float  # the RMS of the noise, before compression
    photons: PoissonGaussian | None

    def measure_psnr(self, image: NDArray) -> float:
        """Of the unclipped `image`, away from the outliers."""
        is_scored = ~ndimage.binary_dilation(self.outliers, iterations=OUTLIER_MARGIN)
        return float(-10 * np.log10(np.mean((image - self.truth)[is_scored] ** 2)))


def _draw_key[T](rng: Generator, shares: dict[T, float]) -> T:
    return list(shares)[rng.choice(len(shares), p=np.divide(list(shares.values()), sum(shares.values())))]


def _draw_psfs(rng: Generator, family: str, side: int) -> tuple[NDArray, NDArray]:
    """The true PSF, and a wrong one: up to 30% off in size, and turned by up to 10° or of another round family."""
    scale, degrees = draw_log_uniform(rng, 0.6, min(side / 32, 2)), rng.uniform(0, 180)
    if family == "shake":
        true = draw_shake(rng, 2 * round(7 * scale) + 1)
        wrong = ndimage.gaussian_filter(true * np.exp(0.35 * rng.normal(size=true.shape)), rng.uniform(0, 0.6))
        wrong *= wrong > rng.uniform(0, 0.12) * wrong.max()
        return true / true.sum(), wrong / wrong.sum()
    other = family if family == "motion" or rng.random() < 0.6 else rng.choice(["gaussian", "moffat", "disk"])
    wrong = PSF_FAMILIES[other](scale * draw_log_uniform(rng, 1 / 1.3, 1.3), degrees + rng.uniform(-10, 10))
    return PSF_FAMILIES[family](scale, degrees), wrong


def _draw_spikes(rng: Generator, side: int) -> NDArray:
    """Single pixels, and in half of the images a straight track."""
    y, x = np.indices((side, side)) - rng.uniform(0.2, 0.8, (2, 1, 1)) * side
    track = (abs(y - rng.uniform(-1, 1) * x) < 0.55) & (abs(x) < rng.uniform(2, 8)) & (rng.random() < 0.5)
    return track | (rng.random((side, side)) < max(draw_log_uniform(rng, 1e-4, 1.5e-3), 2 / side**2))


def _draw_padding(rng: Generator, side: int, is_circular: bool) -> NDArray:
    """The surround of a circular field of view, or else letterbox bars or a wedge."""
    y, x = np.indices((side, side)) / side
    if is_circular:
        return np.hypot(y - 0.5, x - 0.5) > 0.49
    return abs(y - 0.5) > rng.uniform(0.3, 0.4) if rng.random() < 0.5 else x < rng.uniform(0.15, 0.3) * (1 - y)


def draw_case(rng: Generator, photographs: Sequence[NDArray], max_side: int) -> Case:
    """Photographs and documents are stored in 8 bits, and the other subjects as unclipped floats."""
    subject = _draw_key(rng, SUBJECT_SHARES)
    side = _draw_key(rng, {side: share for side, share in SIDE_SHARES.items() if side <= max_side})
    is_8_bit, counts_photons = subject in ("photograph", "document"), subject in ("microscopy", "astronomy")
    probabilities = {
        "wrong PSF": 0.35,
        "JPEG": 0.45 * is_8_bit,
        "correlated noise": 0.15,
        "photon noise": 0.75 if counts_photons else 0.12,
        "spikes": 0.15,
        "padding": 0.4 if subject == "CT" else 0.08,
    }
    degradations = tuple(name for name, probability in probabilities.items() if rng.random() < probability)
    family = str(rng.choice([*PSF_FAMILIES, "shake"]))
    true_psf, wrong_psf = _draw_psfs(rng, family, side)
    margin = len(true_psf) // 2
    draw_scene = SYNTHETIC_SUBJECTS.get(subject) or partial(draw_photograph, photographs=photographs)
    scene = draw_scene(rng, side + 2 * margin)
    while np.ptp(scene[margin:-margin, margin:-margin]) < MIN_CONTRAST:
        scene = draw_scene(rng, side + 2 * margin)
    blurred = signal.fftconvolve(scene, true_psf.reshape(true_psf.shape + (1,) * (scene.ndim - 2)), "valid", (0, 1))

    level, photons = draw_log_uniform(rng, 0.002, 0.03) * (0.3 if counts_photons else 1), None
    noise = level * rng.normal(size=blurred.shape)
    if "photon noise" in degradations:
        photons = PoissonGaussian(level / 3, 0, level / 2)
        noise = noise / 2 + photons.gain * rng.poisson(blurred.clip(0) / photons.gain) - blurred
    if "correlated noise" in degradations:
        smoothed = ndimage.gaussian_filter(noise, rng.uniform(0.5, 1), axes=(0, 1))
        noise, photons = smoothed * noise.std() / smoothed.std(), None
    measurement, outliers = blurred + noise, np.zeros((side, side), bool)
    if "spikes" in degradations:
        outliers |= _draw_spikes(rng, side)
        measurement[outliers] = rng.choice([0, rng.uniform(1, 4)], p=[0.25, 0.75])
    if "padding" in degradations:
        outliers |= (padding := _draw_padding(rng, side, is_circular=subject == "CT"))
        measurement[padding] = -0.2 if subject == "CT" else 0
    if is_8_bit:
        measurement = store_as_8_bit(measurement, int(rng.integers(60, 96)) if "JPEG" in degradations else None)
    truth, given_psf = scene[margin:-margin, margin:-margin], wrong_psf if "wrong PSF" in degradations else true_psf
    return Case(subject, family, degradations, truth, measurement, given_psf, outliers, float(noise.std()), photons)
