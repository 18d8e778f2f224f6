"""Conversion of a PSF to another pixel size."""

__lazy_modules__ = ["scipy.interpolate"]

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from .kernels import normalize_psf
from .models import validate_model_shape


def _read_spacing(name: str, value: float | Sequence[float], axis_count: int) -> NDArray:
    steps = np.asarray(value, float)
    if steps.shape not in ((), (axis_count,)) or not (np.isfinite(steps) & (steps > 0)).all():
        raise ValueError(f"{name} must be one positive number, or one for each of {axis_count} axes, not {value}")
    return np.broadcast_to(steps, axis_count)


def _find_centre(kernel: NDArray, axis: int) -> float:
    """`size // 2`, or the edge between the two middle pixels if the PSF's core is centred on that."""
    size = kernel.shape[axis]
    profile = np.moveaxis(kernel**2, axis, 0).reshape(size, -1).sum(1)
    midpoint = (size - 1) / 2
    return midpoint if abs(np.average(np.arange(size), weights=profile) - midpoint) < 0.25 else size // 2


def _resample_axis(kernel: NDArray, axis: int, ratio: float, new_size: int) -> NDArray:
    """Difference the cumulative flux at the edges of pixels that are `ratio` times as wide."""
    size = kernel.shape[axis]
    cumulative_flux = np.cumulative_sum(kernel, axis=axis, include_initial=True)
    spline = make_interp_spline(np.arange(size + 1) - 0.5, cumulative_flux, min(size, 3), axis=axis)
    new_edges = _find_centre(kernel, axis) + ratio * (np.arange(new_size + 1) - new_size / 2)
    return np.diff(spline(new_edges.clip(-0.5, size - 0.5)), axis=axis)


def resample_kernel(psf: Any, spacing: float | Sequence[float], new_spacing: float | Sequence[float]) -> NDArray:
    """Return `psf` on a grid of `new_spacing`. Each new pixel gets the flux that falls within it.

    A resampled axis has an odd length. Its central pixel is at the old pixel `size // 2`, or between the two middle
    pixels if the PSF is centred there, as oversampled PSFs often are.

    Args:
        psf: A 2-D or 3-D PSF. If it has no negative value, the result has none.
        spacing: Its pixel size in any unit: one number, or (y, x), or (z, y, x).
        new_spacing: The result's pixel size, in the same unit.

    Raises:
        ValueError: If a spacing is not positive, or the result would have over 2²⁶ values.

    Example:
        >>> pnpfast.psf.resample_kernel(pnpfast.psf.gaussian((3, 1, 1)), (0.1, 0.1, 0.1), (0.3, 0.1, 0.1)).shape
        (9, 9, 9)
    """
    kernel = normalize_psf(psf)
    ratios = _read_spacing("new_spacing", new_spacing, kernel.ndim) / _read_spacing("spacing", spacing, kernel.ndim)
    new_shape = [
        size if ratio == 1 else 2 * ceil((size // 2 + 0.5) / ratio - 0.5 - 1e-9) + 1
        for size, ratio in zip(kernel.shape, ratios, strict=True)
    ]
    validate_model_shape(new_shape)
    is_non_negative = kernel.min() >= 0
    for axis in np.argsort(-ratios).tolist():  # shrinking first keeps the intermediate arrays small
        if ratios[axis] != 1:
            kernel = _resample_axis(kernel, axis, ratios[axis], new_shape[axis])
    return normalize_psf(kernel.clip(0) if is_non_negative else kernel)
