"""Analytic PSFs of cameras and telescopes."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
from numpy.typing import NDArray

from .kernels import normalize_psf

MAX_MODEL_WIDTH = 4095
MAX_MODEL_VALUES = 1 << 26


def validate_model_shape(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_MODEL_VALUES:
        raise ValueError(
            f"a model PSF may have {MAX_MODEL_VALUES:,} values, but this one would have shape {tuple(shape)}"
        )


def _create_offsets(radius: float, name: str, value: float) -> NDArray:
    """The pixel offsets that cover ±`radius`, which follows from the parameter `name` = `value`."""
    if not (value > 0 and radius <= MAX_MODEL_WIDTH // 2):
        raise ValueError(
            f"{name} must be positive and give a PSF of at most {MAX_MODEL_WIDTH} pixels across, not {value:g}"
        )
    return np.arange(-np.ceil(radius), np.ceil(radius) + 1)


def gaussian(sigma: float | Sequence[float]) -> NDArray:
    """Return a Gaussian PSF, truncated at four standard deviations.

    Args:
        sigma: The standard deviation in pixels: one number, or (y, x), or (z, y, x) for a 3-D PSF.

    Raises:
        ValueError: If `sigma` is not positive, or the PSF would be over 4095 pixels wide.

    Example:
        >>> pnpfast.psf.gaussian(1.5).shape
        (13, 13)
    """
    sigmas = np.repeat(sigma, 2) if np.ndim(sigma) == 0 else np.asarray(sigma)
    if sigmas.shape not in ((2,), (3,)):
        raise ValueError(f"sigma must be one number, or two or three, not {sigma}")
    offsets = [_create_offsets(4 * width, "sigma", width) / width for width in sigmas]
    validate_model_shape([len(x) for x in offsets])
    return normalize_psf(reduce(np.multiply.outer, [np.exp(-0.5 * x**2) for x in offsets]))


def moffat(fwhm: float, beta: float = 3) -> NDArray:
    """Return the Moffat profile of a star under atmospheric seeing.

    Args:
        fwhm: The full width at half maximum, in pixels.
        beta: The exponent, above 1 and at most 100. A smaller one gives wider wings.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> pnpfast.psf.moffat(3.5).shape
        (39, 39)
    """
    if not 1 < beta <= 100:
        raise ValueError(f"beta must be above 1 and at most 100, not {beta:g}")
    core_radius = fwhm / 2 / np.sqrt(2 ** (1 / beta) - 1)
    relative_radius = np.sqrt(1e3 ** (1 / (beta - 1)) - 1) if beta > 1.5 else 20  # encloses 99.9% of the flux
    x = _create_offsets(core_radius * min(relative_radius, 20), "fwhm", fwhm)
    return normalize_psf((1 + (x**2 + x[:, None] ** 2) / core_radius**2) ** -beta)


def disk(radius: float) -> NDArray:
    """Return the PSF of defocus: a disk with an edge one pixel wide.

    Args:
        radius: In pixels.

    Raises:
        ValueError: If `radius` is not positive, or the PSF would be over 4095 pixels wide.

    Example:
        >>> pnpfast.psf.disk(3).shape
        (7, 7)
    """
    x = _create_offsets(radius - 0.5, "radius", radius)
    return normalize_psf(np.clip(radius + 0.5 - np.hypot(x, x[:, None]), 0, 1))


def motion(length: float, degrees: float) -> NDArray:
    """Return the PSF of straight motion.

    Args:
        length: In pixels.
        degrees: The direction, anticlockwise from the horizontal.

    Raises:
        ValueError: If `length` is not positive, or the PSF would be over 4095 pixels wide.

    Example:
        >>> pnpfast.psf.motion(9, 30).shape
        (11, 11)
    """
    x = _create_offsets(length / 2 + 0.5, "length", length)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along = x * cosine - x[:, None] * sine
    across = x * sine + x[:, None] * cosine
    return normalize_psf(np.clip(length / 2 + 0.5 - abs(along), 0, 1) * np.clip(1 - abs(across), 0, 1))
