"""The PSF that `--psf` names: a file, a model, or a source in the image."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import io, psf
from ..core.layout import permute_axes
from ..core.memory import get_max_decode_bytes
from ..io import registry, text
from ..io.chunks import load_pixels
from .options import PSF_MODEL_FORMS, PSF_MODELS
from .psf_files import has_scale, read_psf_file
from .psf_microscopes import METADATA_MODELS, MICROSCOPE_MODELS, compute_microscope_psfs

_SOURCE_DIMENSIONS = {"star": 2, "bead": 3}
_SOURCE_MARGIN = 5
"""Pixels that are read beyond a source's radius, because its peak may be beside the given position."""


def names_source(name: str) -> bool:
    """Return whether the PSF `name` is a star or a bead at a position in the image."""
    return name.partition(":")[0] in _SOURCE_DIMENSIONS


def depends_on_image(name: str, max_decode_bytes: int | None = None) -> bool:
    """Return whether the PSF `name` is computed from an image, or is a file with a scale and so may be resampled.

    Raises ValueError if the file is unreadable. `max_decode_bytes` is as for `read_psf`.
    """
    model = name.partition(":")[0]
    if model in PSF_MODELS:
        return model in (*MICROSCOPE_MODELS, *_SOURCE_DIMENSIONS)
    return has_scale(_get_file_path(name), max_decode_bytes or get_max_decode_bytes(None))


def _get_file_path(name: str) -> Path:
    path = Path(name)
    has_known_suffix = registry.find_format(path) or path.suffix.lower() in (
        *text.SUFFIXES,
        *registry.UNSUPPORTED_SUFFIXES,
    )
    if not (has_known_suffix or registry.is_zarr(path)):
        raise ValueError(f"the PSF must be an image file, a text matrix or one of {PSF_MODEL_FORMS}, not {name!r}")
    return path


def _extract_source(image: io.ImageData, position: list[float], radius: float = 12) -> list[NDArray]:
    """Return each channel's PSF from the source at `position`, (y, x) or (z, y, x). Other axes use index 0."""
    source_axes = "ZYX"[-len(position) :]
    if not set(source_axes) <= set(image.axes):
        raise ValueError("it has no Z axis: pick a source with star:X,Y")
    spans = {"C": slice(None)}
    for axis, centre in zip(source_axes, position, strict=True):
        start = max(int(centre - radius) - _SOURCE_MARGIN, 0)
        stop = max(int(centre + radius) + _SOURCE_MARGIN, start) + 1
        spans[axis] = slice(start, stop)
    block = load_pixels(image.pixels[tuple(spans.get(axis, slice(1)) for axis in image.axes)])
    channels = permute_axes(block, image.axes, "C" + source_axes)
    block_position = [centre - spans[axis].start for axis, centre in zip(source_axes, position, strict=True)]
    return [psf.picked(channel, block_position, int(radius)) for channel in channels]


def _parse_model(name: str) -> tuple[str, list[float]]:
    """Split `name`, such as "motion:9,30", into the model and its arguments."""
    model, _, argument_text = name.partition(":")
    form = PSF_MODELS[model]
    min_count = form.partition("[")[0].count(",") + 1
    max_count = form.count(",") + 1
    try:
        arguments = [float(argument) for argument in argument_text.split(",")]
    except ValueError:
        arguments = []
    if not min_count <= len(arguments) <= max_count:
        raise ValueError(f"the PSF model must have the form {model}:{form}, not {name!r}")
    return model, arguments


def _evaluate_model(
    name: str, image: io.ImageData | None, voxel: tuple[float, ...] | None
) -> tuple[list[NDArray], list[str]]:
    model, arguments = (name, []) if name in METADATA_MODELS else _parse_model(name)
    if model == "gaussian" and len(arguments) > 1:
        return [psf.gaussian(arguments)], []
    if not depends_on_image(name):
        return [getattr(psf, model)(*arguments)], []
    if image is None:
        raise ValueError(f"the PSF model {name!r} needs an image")
    if not np.isfinite(arguments).all():
        raise ValueError(f"the numbers of a PSF model must be finite, not {name!r}")
    if dimension_count := _SOURCE_DIMENSIONS.get(model):
        position = arguments[:dimension_count][::-1]
        return _extract_source(image, position, *arguments[dimension_count:]), []
    return compute_microscope_psfs(model, arguments, image, voxel)


def read_psf(
    name: str,
    recentre: bool = False,
    image: io.ImageData | None = None,
    voxel: tuple[float, ...] | None = None,
    max_decode_bytes: int | None = None,
) -> tuple[list[NDArray], list[str]]:
    """Return one PSF, one per channel, or one grid of PSFs, and notes for the user.

    Args:
        name: A file, or a model such as "gaussian:2".
        recentre: Whether to move the centre of mass of a PSF file to its central pixel.
        image: The input. A model for which `depends_on_image` holds requires it, and a file is resampled to its scale.
        voxel: The z step and the pixel size in micrometres. It overrides the size that `image` states.
        max_decode_bytes: Limits the size of a PSF file, as in `io.read_images`.

    Raises:
        ValueError: `name` is malformed, or its file is unreadable or not a valid PSF.
    """
    if name.partition(":")[0] in PSF_MODELS:
        return _evaluate_model(name, image, voxel)
    return read_psf_file(_get_file_path(name), recentre, image, voxel, max_decode_bytes or get_max_decode_bytes(None))
