"""The preparation of PSFs that a camera or a program saved in a file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .detection import count_separate_sources
from .kernels import stack_kernels
from .resampling import resample_kernel

NEGLIGIBLE_FLUX = 1e-6
"""The fraction of a PSF's flux that may be trimmed from each side."""

MIN_WIDTH_WITH_BACKGROUND = 9
"""A narrower PSF has no border in which a background could be measured."""


class _Moments(NamedTuple):
    centre: NDArray  # of mass along each axis, relative to pixel `size // 2`
    variance: NDArray


def get_border_values(kernel: NDArray) -> NDArray:
    """The values of the outermost rows and columns."""
    return np.concatenate([kernel.take([0, -1], axis).ravel() for axis in (-2, -1)]).astype(float)


def _subtract_background(kernel: NDArray, name: str) -> tuple[NDArray, float]:
    """Return the kernel and the level subtracted. A flat border well above zero is a camera's offset, not wings."""
    border = get_border_values(kernel)
    level = float(np.median(border))
    noise = float(np.quantile(abs(border - level), 0.8) / 1.28)
    if min(kernel.shape[-2:]) < MIN_WIDTH_WITH_BACKGROUND or not level > 4 * noise:
        return kernel, 0
    height, depth = float(kernel.max()) - level, level - float(kernel.min())
    if depth > max(10 * noise, 2 * height):
        raise ValueError(f"the PSF in {name} is dark on a bright background: invert it")
    if not height > max(10 * noise, 1e-3 * level):
        return kernel, 0
    signal = kernel.astype(np.float32) - np.float32(level)
    if noise:  # the surrounding noise would cost as much as a PSF that wide, and be as wrong
        above_noise = ndimage.uniform_filter(signal, 3, axes=(-2, -1)) > noise
        support = ndimage.binary_propagation(above_noise & (signal > 6 * noise), mask=above_noise)
        signal *= ndimage.maximum_filter(support, 3, axes=(-2, -1))
    return signal, level


def _compute_profiles(kernels: NDArray) -> list[NDArray]:
    """The fraction of the flux at each index, along each spatial axis."""
    mass, axes = abs(kernels), set(range(kernels.ndim))
    return [mass.sum(tuple(axes - {axis})) / mass.sum() for axis in range(1, kernels.ndim)]


def _compute_moments(profiles: list[NDArray]) -> _Moments:
    offsets = [np.arange(len(profile)) - len(profile) // 2 for profile in profiles]
    mean = np.array([x @ profile for x, profile in zip(offsets, profiles, strict=True)])
    mean_square = np.array([x**2 @ profile for x, profile in zip(offsets, profiles, strict=True)])
    return _Moments(mean, mean_square - mean**2)


def _trim_kernels(kernels: NDArray, profiles: list[NDArray], shift: NDArray) -> NDArray:
    """Remove the empty margin, symmetrically about the centre moved by `shift` pixels."""
    slices, padding = [slice(None)], [(0, 0)]
    for profile, offset in zip(profiles, shift, strict=True):
        first, last = np.searchsorted(profile.cumsum(), [NEGLIGIBLE_FLUX, 1 - NEGLIGIBLE_FLUX])
        centre = len(profile) // 2 + offset
        radius = max(centre - first, last - centre)
        slices.append(slice(max(centre - radius, 0), centre + radius + 1))
        padding.append((max(radius - centre, 0), max(centre + radius + 1 - len(profile), 0)))
    return np.pad(kernels[tuple(slices)], padding)


def _is_wrapped(kernel: NDArray, profiles: list[NDArray]) -> bool:
    """Whether the PSF is centred on its first pixel, as an inverse FFT leaves it."""
    spread = _compute_moments(profiles[-2:]).variance.sum()
    shifted_spread = _compute_moments([np.fft.fftshift(profile) for profile in profiles[-2:]]).variance.sum()
    peak = np.unravel_index(kernel.argmax(), kernel.shape)
    peaks_in_corner = not any(peak[-2:]) and kernel.size > 1 and (kernel == kernel.max()).sum() == 1
    return bool(spread > 4 * shifted_spread + 1 or (peaks_in_corner and spread >= shifted_spread))


def _is_off_centre(kernel: NDArray, moments: _Moments) -> bool:
    """Camera shake is elongated and asymmetric, so it may be off centre. A spot peaks at its centre of mass."""
    centre, variance = moments
    peak = np.subtract(np.unravel_index(kernel.argmax(), kernel.shape), np.array(kernel.shape) // 2)
    is_spot = abs(peak - centre)[-2:].max() < 1 and variance[-2:].max() < 2 * variance[-2:].min() + 1
    return bool((is_spot and abs(centre[-2:]).max() > 0.45) or centre @ centre > 4 * variance.sum())


def _check_single_source(kernel: NDArray, name: str) -> None:
    """Raise ValueError for an image of several sources. Two spots on a background of zeros are a double exposure."""
    has_background = np.count_nonzero(get_border_values(kernel)) > 0
    if (count := count_separate_sources(kernel)) >= (2 if has_background else 3):
        raise ValueError(
            f"{name} shows at least {count} separate beads or stars, but a PSF is the image of one: "
            f"average them with `pnpfast psf --sources {name} -o psf.tif`"
        )


def prepare_measured_psf(
    channels: NDArray, name: str, recentre: bool, relative_spacing: Sequence[float] | None = None
) -> tuple[list[NDArray], list[str]]:
    """Convert the content of the PSF file `name`, (C, Y, X) or (C, Z, Y, X), to kernels for `Blur`.

    Returns the kernels and notes for the user. With `recentre`, the centre of mass is moved to the central pixel.
    `relative_spacing` is the file's pixel size along each axis in pixels of the image, to which it is resampled.
    """
    cleaned, levels = zip(*(_subtract_background(channel, name) for channel in channels), strict=True)
    notes = [f"a background of {max(levels):.4g} was subtracted from the PSF"] if any(levels) else []
    kernels = stack_kernels(list(cleaned))
    profiles, total = _compute_profiles(kernels), kernels.sum(0)
    if _is_wrapped(total, profiles):
        raise ValueError(f"the PSF in {name} lies in the corners: centre it, as numpy.fft.fftshift does")
    for channel in channels:
        _check_single_source(channel, name)
    if relative_spacing is not None:
        kernels = stack_kernels([resample_kernel(kernel, relative_spacing, 1) for kernel in kernels])
        profiles, total = _compute_profiles(kernels), kernels.sum(0)
    moments = _compute_moments(profiles)
    if not recentre and _is_off_centre(total, moments):
        offsets = ", ".join(f"{x:+.1f} in {axis}" for axis, x in zip("xyz", moments.centre[::-1], strict=False))
        advice = " (--recentre undoes whole pixels of that)" if abs(moments.centre).max() > 0.55 else ""
        notes.append(f"the PSF is off centre by {offsets}, which shifts the result the other way{advice}")
    return list(_trim_kernels(kernels, profiles, moments.centre.round().astype(int) * recentre)), notes
