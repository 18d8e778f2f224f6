"""Blurs that vary across the frame, simulated without pnpfast's operators.

Each function returns the blurred image, and two single PSFs: that at the frame's centre, and the frame's mean.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from pnpfast import psf

POSE_COUNT, WIDTH_COUNT = 41, 12


def _list_positions(image: NDArray) -> NDArray:
    """(2, H, W), relative to the centre, in half diagonals."""
    size = np.reshape(image.shape[:2], (2, 1, 1))
    return (np.indices(image.shape[:2]) - (size - 1) / 2) / (np.hypot(*size) / 2)


def _draw_histogram(offsets: NDArray) -> NDArray:
    """The PSF of the `offsets` (N, 2), by bilinear weights."""
    radius = int(abs(offsets).max()) + 1
    rows, columns = np.maximum(0, 1 - abs(offsets.T[..., None] - np.arange(-radius, radius + 1)))
    return rows.T @ columns


def simulate_roll(rng: Generator, image: NDArray, max_drift: float) -> tuple[NDArray, list[NDArray]]:
    """The mean of turned copies. The turn alone gives a streak of 8 to 20 pixels at the corners."""
    radius = np.hypot(*image.shape[:2]) / 2
    angle, drift = rng.choice([-1, 1]) * rng.uniform(8, 20) / radius, rng.uniform(-max_drift, max_drift, (2, 1, 1))
    planes = [ndimage.spline_filter(plane, mode="reflect") for plane in np.moveaxis(np.atleast_3d(image), 2, 0)]
    positions, total, offsets = radius * _list_positions(image), np.zeros_like(planes), []
    for time in (np.arange(POSE_COUNT) + 0.5) / POSE_COUNT - 0.5:
        cosine, sine = np.cos(time * angle), np.sin(time * angle)
        offset = np.tensordot([[cosine - 1, sine], [-sine, cosine - 1]], positions, 1) + time * drift
        sources = np.indices(image.shape[:2]) - offset
        total += [ndimage.map_coordinates(plane, sources, mode="reflect", prefilter=False) for plane in planes]
        offsets.append(offset)
    central = np.array([offset[:, len(image) // 2, image.shape[1] // 2] for offset in offsets])
    scattered = np.concatenate([offset[:, 8::16, 8::16].reshape(2, -1).T for offset in offsets])
    return np.moveaxis(total / POSE_COUNT, 0, 2).reshape(image.shape), [*map(_draw_histogram, (central, scattered))]


def simulate_soft_corners(rng: Generator, image: NDArray) -> tuple[NDArray, list[NDArray]]:
    """A Gaussian whose σ grows from 0.5 to 1 pixels at the centre to 2 to 3.5 at the corners, by a random power."""
    centre, corner = rng.uniform(0.5, 1), rng.uniform(2, 3.5)
    widths = centre + (corner - centre) * np.hypot(*_list_positions(image)) ** rng.uniform(1.6, 2.6)
    levels = np.linspace(centre, corner, WIDTH_COUNT)
    weights = (1 - abs(widths - levels[:, None, None]) / (levels[1] - levels[0])).clip(0)
    copies = (ndimage.gaussian_filter(image, level, axes=(0, 1)) for level in levels)
    blurred = np.sum([(copy.T * weight.T).T for copy, weight in zip(copies, weights, strict=True)], 0)
    return blurred, [psf.gaussian(centre), psf.gaussian(widths.mean())]


VARYING_BLURS: dict[str, Callable[[Generator, NDArray], tuple[NDArray, list[NDArray]]]] = {
    "roll": partial(simulate_roll, max_drift=0),
    "roll with drift": partial(simulate_roll, max_drift=8),
    "soft corners": simulate_soft_corners,
}
