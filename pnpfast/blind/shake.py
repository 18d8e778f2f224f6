"""A PSF of any shape, estimated from coarse to fine on a support that follows its extent."""

from math import ceil, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from .alternation import Alternation
from .regions import reduce_image, select_window

LEVEL_RATIO = 2**0.5

COARSEST_SIDE, START_RADIUS = 40, 3
"""The coarsest level has at least that many pixels on its shorter side, and a support of that radius."""

REFINED_LEVEL = 2
"""An initial PSF enters at this level, where 0 is the finest."""

ALTERNATION_COUNT = 5

MIN_WINDOW_SIDE, WINDOW_PER_PSF = 320, 6
"""A level uses its most informative window, which is that many times as wide as the support."""

MAX_RADIUS_FRACTION = 1 / 7
"""Of the level's shorter side."""

MAX_SPARSITY, MIN_SPARSITY, SPARSITY_RATIO = 0.015, 0.002, 1.1
"""The weight of ‖∇u‖₀ falls by that ratio per alternation, and reaches the minimum at the finest level."""

COARSE_THRESHOLD, FINE_THRESHOLD, MIN_COMPONENT_MASS = 0.12, 0.04, 0.06
"""Taps under these fractions of the peak are removed, and so are connected components with less mass."""

MIN_MARGIN = 3

EXTENT_FRACTION = 0.99
"""A PSF's extent holds this fraction of its mass along each axis."""


class Strategy(NamedTuple):
    edges_per_pixel: int  # of the support's side
    max_level: int  # at which it starts, if the image is large enough
    fine_level: int  # from which faint taps are kept
    growth: float  # the support's margin early in each level, as a fraction of its side


STRATEGIES = (Strategy(350, 4, 0, 0), Strategy(200, 9, 2, 0.3))
"""The first resists the scene's own structure. The second finds the faint parts of a long trajectory."""


def measure_extent(psf: NDArray) -> int:
    """The side of the centred square that holds EXTENT_FRACTION of the 2-D `psf` along each axis."""
    radii = []
    for profile in (psf.sum(0), psf.sum(1)):
        masses = np.bincount(abs(np.arange(len(profile)) - len(profile) // 2), profile).cumsum()
        radii.append(int(np.argmax(masses >= EXTENT_FRACTION * masses[-1])))
    return 2 * max(radii) + 1


def _scale_psf(psf: NDArray, ratio: float) -> NDArray:
    """Linear interpolation about the centre; or if `ratio` is under 1, a triangle filter."""
    matrices = []
    for length in psf.shape:
        radius = ceil(length // 2 * ratio)
        distances = np.arange(-radius, radius + 1)[:, None] / ratio - (np.arange(length) - length // 2)
        matrices.append((1 - abs(distances) * min(ratio, 1)).clip(0))
    return matrices[0] @ psf @ matrices[1].T


def _remove_faint_taps(psf: NDArray, threshold: float) -> NDArray:
    is_kept = psf > threshold * psf.max()
    labels, _ = ndimage.label(is_kept, np.ones((3, 3)))
    masses = np.bincount(labels.ravel(), (psf * is_kept).ravel())
    return psf * is_kept * (masses >= min(MIN_COMPONENT_MASS * masses.sum(), masses.max()))[labels]


def _crop_zeros(psf: NDArray) -> NDArray:
    boxes = ndimage.find_objects((psf > 0).astype(int))
    return psf[boxes[0]] if boxes else np.ones((1, 1))


def _fit_support(psf: NDArray, margin: int, max_radius: int) -> NDArray:
    """`psf` normalised, on a support with odd sides that is `margin` wider than its non-zero taps."""
    psf = _crop_zeros(psf)
    psf = np.pad(psf, [(margin, margin + 1 - length % 2) for length in psf.shape])
    cropped = psf[tuple(slice(max(length // 2 - max_radius, 0), length // 2 + max_radius + 1) for length in psf.shape)]
    return cropped / cropped.sum() if cropped.any() else np.pad([[1.0]], min(margin, max_radius))


def _centre_mass(psf: NDArray, max_radius: int) -> NDArray:
    """`psf` on the smallest support around its centre of mass, as far as `max_radius` permits."""
    psf = _crop_zeros(psf)
    padding = []
    for length, centre in zip(psf.shape, ndimage.center_of_mass(psf), strict=True):
        radius = min(max(round(centre), length - 1 - round(centre)), max_radius)
        index = min(max(round(centre), length - 1 - radius), radius)
        padding.append((radius - index, radius - (length - 1 - index)))
    return np.pad(psf, padding)


def estimate_shake(f: Tensor, strategy: Strategy, max_size: int, initial: NDArray | None = None) -> NDArray:
    """The PSF of `f`, (H, W) from 0 to 1, from no blur or from an `initial` PSF."""
    low, high = f.flatten()[::7].quantile(f.new_tensor([0.002, 0.998])).tolist()
    contrast = max(high - low, 0.05)
    max_ratio = min(min(f.shape) / COARSEST_SIDE, max(max_size / (2 * START_RADIUS), 1))
    coarsest_level = min(int(log(max_ratio, LEVEL_RATIO)), strategy.max_level)
    psf = np.pad([[1.0]], START_RADIUS)
    if initial is not None:
        coarsest_level = min(coarsest_level, REFINED_LEVEL)
        psf = np.pad(_scale_psf(initial.clip(0), LEVEL_RATIO**-coarsest_level), MIN_MARGIN)
    for level in range(coarsest_level, -1, -1):
        reduced = reduce_image(f, LEVEL_RATIO**level)
        max_radius = int(min(MAX_RADIUS_FRACTION * min(reduced.shape), (max_size - 1) / 2 / LEVEL_RATIO**level))
        psf = psf if level == coarsest_level else _scale_psf(psf, LEVEL_RATIO)
        psf = psf / psf.sum() if max(psf.shape) <= 2 * max_radius + 1 else _fit_support(psf, MIN_MARGIN, max_radius)
        window = select_window(reduced, max(MIN_WINDOW_SIDE, WINDOW_PER_PSF * max(psf.shape)))
        alternation = Alternation(window, psf.shape, contrast)
        threshold = FINE_THRESHOLD if level <= strategy.fine_level else COARSE_THRESHOLD
        for index in range(ALTERNATION_COUNT - (level == 0)):
            sparsity = MIN_SPARSITY * SPARSITY_RATIO ** max(ALTERNATION_COUNT * (level - 1) - index + 1, 0)
            start, side = f.new_tensor(psf), max(psf.shape)
            edges = alternation.predict_edges(start, min(sparsity, MAX_SPARSITY), strategy.edges_per_pixel * side)
            psf = _remove_faint_taps(alternation.fit_psf(edges, start).double().cpu().numpy(), threshold)
            psf = _fit_support(psf, max(MIN_MARGIN, 0 if index else round(strategy.growth * side)), max_radius)
    return _centre_mass(psf, (max_size - 1) // 2)
