"""The companion files of an input: its PSF, its mask and the denoiser's weights."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import io
from ..core.layout import permute_axes
from ..io import registry, text
from ..io.chunks import Pixels
from .settings import RunSettings

STEM_PLACEHOLDER = "{stem}"


def resolve_pattern(pattern: str, source: Path) -> Path:
    """Return the file that `pattern` names for `source`. A bare name with `{stem}` is in the directory of `source`."""
    path = Path(pattern.replace(STEM_PLACEHOLDER, registry.get_stem(source)))
    is_bare_pattern = STEM_PLACEHOLDER in pattern and Path(pattern).name == pattern
    return source.parent / path if is_bare_pattern else path


def list_companion_paths(settings: RunSettings, source: Path) -> list[Path]:
    """Return the paths besides `source` on which its result depends. Those of models such as `disk:2` do not exist."""
    patterns = (*settings.psf_names, settings.mask, settings.denoiser)
    return [resolve_pattern(pattern, source) for pattern in patterns if pattern]


class Planes(NamedTuple):
    """The image in a PSF or mask file. Large arrays are read from disk on use."""

    channels: Pixels  # (C, Y, X) or (C, Z, Y, X), with 0 for black
    alpha: Pixels | None = None  # the same with C = 1
    white_level: float | None = None


def extract_planes(images: list[io.ImageData], path: Path) -> Planes:
    """Return the planes of the only image of `images`, which are from `path`. Raise ValueError if there are more."""
    image, *other_images = images
    if other_images or image.get_length("B") > 1:
        raise ValueError(f"a PSF or mask is one image with at most the axes Z, C, Y and X, but {path} contains more")
    axes = "CZYX" if image.get_length("Z") > 1 else "CYX"
    channels = permute_axes(image.pixels, image.axes, axes)
    if channels.dtype == bool:
        channels = channels * np.uint8(255)
    if image.is_inverted:
        channels = channels.max() - channels
    alpha = None if image.alpha is None else permute_axes(image.alpha, image.axes, axes)
    return Planes(channels, alpha, image.get_white_level())


def read_planes(path: Path, max_decode_bytes: int) -> Planes:
    """Open a PSF or mask file, which may be a text matrix. Raise ValueError unless it contains exactly one image."""
    if path.suffix.lower() in text.SUFFIXES:
        with io.convert_read_errors(path):
            return Planes(text.read_matrix(path, max_decode_bytes)[None])
    return extract_planes(io.read_images(path, max_decode_bytes), path)
