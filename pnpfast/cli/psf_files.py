"""A PSF file, on the grid of the image to which it is applied."""

from math import log
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import io
from ..core.memory import MAX_PLANE_PIXELS
from ..io import text
from ..io.chunks import load_pixels
from ..psf.measured import prepare_measured_psf
from .inputs import Planes, extract_planes, read_planes
from .psf_grids import split_mosaic

PSF_BYTES_PER_VALUE = 8
"""A PSF is prepared in float64."""

SCALE_TOLERANCE = 0.01
"""Pixel sizes that differ by less than this fraction are equal."""

MIN_RELATIVE_SPACING, MAX_RELATIVE_SPACING = 1 / 50, 8
"""A PSF's pixel size in pixels of the image. Outside these limits, one of the two scales is a placeholder or wrong."""


def _get_scale(image: io.ImageData) -> tuple[object, ...]:
    return image.get_calibrated_pixel_size(), image.angular_pixel_size, image.oversampling


def has_scale(path: Path, max_decode_bytes: int) -> bool:
    """Return whether the PSF file `path` states its pixel size or its oversampling."""
    is_text = path.suffix.lower() in text.SUFFIXES
    return not is_text and any(any(_get_scale(image)) for image in io.read_images(path, max_decode_bytes))


def _compute_relative_spacing(
    psf: io.ImageData, image: io.ImageData | None, voxel: tuple[float, ...] | None
) -> dict[str, float]:
    """Return the PSF's pixel size in pixels of `image`, along each of its axes for which that is known."""
    lengths, angles = (image.get_calibrated_pixel_size(), image.angular_pixel_size) if image else ({}, {})
    if voxel:
        z_step, pixel_size = voxel
        lengths = {"Z": z_step, "Y": pixel_size, "X": pixel_size}
    axes = "ZYX" if psf.get_length("Z") > 1 else "YX"
    for psf_sizes, sizes in ((psf.get_calibrated_pixel_size(), lengths), (psf.angular_pixel_size, angles)):
        if spacing := {axis: psf_sizes[axis] / sizes[axis] for axis in axes if axis in psf_sizes and axis in sizes}:
            return spacing
    return dict.fromkeys("YX", 1 / psf.oversampling) if psf.oversampling else {}


def _select_sampling(spacings: list[dict[str, float]]) -> int:
    """Return the index of the last of `spacings` that equals the image's or, if none does, of the last finest one."""

    def rank_spacing(index: int) -> tuple[bool, float]:
        spacing = spacings[index].values()
        return any(abs(log(size)) > SCALE_TOLERANCE for size in spacing), float(np.prod(list(spacing)))

    return min(reversed(range(len(spacings))), key=rank_spacing)


def _load_channels(planes: Planes, path: Path, max_decode_bytes: int) -> NDArray:
    """Return (C, Y, X) or (C, Z, Y, X), with one channel if all are equal. Black on transparency is its alpha."""
    channels, alpha, _ = planes
    max_values = min(max_decode_bytes // PSF_BYTES_PER_VALUE, MAX_PLANE_PIXELS)
    if channels.size > max_values:
        raise ValueError(
            f"the PSF in {path} has {channels.size:,} values, but the limit is {max_values:,}: "
            "crop it around its centre"
        )
    with io.convert_read_errors(path):
        channels, alpha = load_pixels(channels), load_pixels(alpha)
    if alpha is not None and alpha.min() < alpha.max():
        has_visible_colour = (channels * (alpha > 0)).any()
        channels = alpha.astype(np.float32) * (channels if has_visible_colour else 1)
    return channels[:1] if (channels == channels[0]).all() else channels


def _open_planes(
    path: Path, image: io.ImageData | None, voxel: tuple[float, ...] | None, max_decode_bytes: int
) -> tuple[Planes, dict[str, float], list[str]]:
    """Return the PSF whose sampling suits `image` best, its spacing relative to that of `image`, and notes."""
    if path.suffix.lower() in text.SUFFIXES:
        return read_planes(path, max_decode_bytes), {}, []
    psfs = io.read_images(path, max_decode_bytes)
    spacings = [_compute_relative_spacing(psf, image, voxel) for psf in psfs]
    has_samplings = all(spacings) and any(spacing != spacings[0] for spacing in spacings)
    if not has_samplings:
        return extract_planes(psfs, path), spacings[0], []
    index = _select_sampling(spacings)
    note = f"the PSF is image {index + 1} of the {len(psfs)} in its file, chosen by its sampling"
    return extract_planes([psfs[index]], path), spacings[index], [note]


def read_psf_file(
    path: Path, recentre: bool, image: io.ImageData | None, voxel: tuple[float, ...] | None, max_decode_bytes: int
) -> tuple[list[NDArray], list[str]]:
    """Return the kernels of the file `path` and notes for the user. The arguments are those of `read_psf`."""
    planes, spacing, notes = _open_planes(path, image, voxel, max_decode_bytes)
    channels = _load_channels(planes, path, max_decode_bytes)
    if (grid := split_mosaic(channels)) is not None:
        return [grid], notes
    spacing = {axis: size for axis, size in spacing.items() if abs(log(size)) > SCALE_TOLERANCE}
    sizes = ", ".join(f"{size:.3g} in {axis.lower()}" for axis, size in reversed(spacing.items()))
    if not all(MIN_RELATIVE_SPACING <= size <= MAX_RELATIVE_SPACING for size in spacing.values()):
        raise ValueError(
            f"the pixel size of the PSF in {path}, relative to the image's, is {sizes}, but it must be from "
            f"{MIN_RELATIVE_SPACING:g} to {MAX_RELATIVE_SPACING:g}: correct the wrong scale, or remove the PSF's"
        )
    if spacing:
        notes.append(f"the PSF was resampled to the image's grid, relative to which its pixel size was {sizes}")
    relative_spacing = [spacing.get(axis, 1) for axis in "ZYX"[1 - channels.ndim :]] if spacing else None
    kernels, preparation_notes = prepare_measured_psf(channels, str(path), recentre, relative_spacing)
    return kernels, notes + preparation_notes
