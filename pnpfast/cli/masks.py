"""Conversion of a mask file to the set of known pixels."""

from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..core.layout import permute_axes
from ..io import ImageData, registry
from ..io.chunks import Pixels, load_pixels, read_sequential_blocks
from .inputs import read_planes

MAX_BACKGROUND_LEVEL = 32
"""The coverage, out of 255, below which the most frequent value is taken for the mask's unmarked background."""

_RINGING_LEVEL = 64
"""The coverage, out of 255, that compression artefacts stay below."""


def _compute_coverage_histogram(values: Pixels, known_value: float, unknown_value: float) -> np.ndarray:
    """Return the pixel count at each coverage from 0 (`known_value`) to 255 (`unknown_value`)."""
    counts = np.zeros(256, int)
    for _, block in read_sequential_blocks(values):
        coverage = (block.astype(np.float32) - known_value) / (unknown_value - known_value)
        levels = (255 * np.nan_to_num(coverage, nan=1).clip(0, 1)).round().astype(int)
        counts += np.bincount(levels.ravel(), minlength=256)
    return counts


def _select_uncovered(values: Pixels, known_value: float, unknown_value: float, is_lossy: bool) -> Pixels:
    """Return True where `values` equals `known_value` within the background's noise. Partly covered is unknown."""
    counts = _compute_coverage_histogram(values, known_value, unknown_value)
    grey_counts = counts[MAX_BACKGROUND_LEVEL:-MAX_BACKGROUND_LEVEL]
    if (grey_fraction := grey_counts.sum() / counts.sum()) > 0.5 and np.count_nonzero(grey_counts) > 16:
        raise ValueError(
            f"{grey_fraction:.0%} of the mask is grey; expected white for known pixels and black for the rest"
        )

    def select_below(level: float) -> Pixels:
        cutoff = known_value + (unknown_value - known_value) * level / 255
        return values > cutoff if known_value > unknown_value else values < cutoff

    background_level = int(counts[:MAX_BACKGROUND_LEVEL].argmax())
    known = select_below(2 * background_level + 0.5)
    if not is_lossy:
        return known
    # Faint coverage counts only next to a stroke, where it may be antialiasing.
    stroke_edges = ndimage.binary_dilation(~select_below(_RINGING_LEVEL), np.ones((3, 3)), axes=(-2, -1))
    return select_below(2 * background_level + 16) | ~stroke_edges


def _get_maximum(values: Pixels) -> float:
    return float(load_pixels(np.nanmax(values)))


def _compute_fraction(selected: Pixels, within: Pixels) -> float:
    return float(load_pixels((selected & within).sum() / within.sum()))


class MaskFile:
    """A mask: white is known and black is filled, or the reverse with `invert`. Its pixels are read on first use."""

    def __init__(self, path: Path, invert: bool, max_decode_bytes: int) -> None:
        self._path, self._invert = path, invert
        self._channels, self._alpha, self._white = read_planes(path, max_decode_bytes)
        file_format = registry.find_format(path)
        self._is_lossy = file_format is not None and file_format.is_lossy

    def _select_by_brightness(self) -> Pixels:
        brightest = self._channels.max(0)
        white = peak if (peak := _get_maximum(brightest)) > 0 else 1.0
        if self._invert:
            return _select_uncovered(brightest, 0, white, self._is_lossy)
        darkest = self._channels.min(0)
        has_white = _get_maximum(darkest) > 0.9 * white  # if so, coloured strokes are not white
        brightness = darkest if has_white else brightest
        return _select_uncovered(brightness, _get_maximum(brightness) or white, 0, self._is_lossy)

    def _select_on_layer(self, alpha: Pixels, transparent: float, opaque: float) -> Pixels:
        """Return the known pixels of a layer whose `alpha` ranges from `transparent` to `opaque`."""
        solid = alpha > 0.98 * opaque  # the colour of other pixels may be premultiplied or arbitrary
        white = self._white or _get_maximum(self._channels) or 1.0
        white_fraction = _compute_fraction(self._channels.min(0) > 0.75 * white, solid)
        black_fraction = _compute_fraction(self._channels.max(0) < 0.25 * white, solid)
        if (
            min(white_fraction, black_fraction) > 0 and white_fraction + black_fraction > 0.9
        ):  # the strokes are a mask themselves
            return self._select_by_brightness() | (alpha == transparent)
        is_mostly_painted = float(load_pixels((alpha > (transparent + opaque) / 2).mean())) > 0.5
        # Strokes of any colour but white are unknown. Otherwise, paint is known unless it is black, as in any mask.
        is_paint_known = (white_fraction > 0.9 or is_mostly_painted) and (black_fraction < 0.9) != self._invert
        known_value, unknown_value = (opaque, transparent) if is_paint_known else (transparent, opaque)
        return _select_uncovered(alpha, known_value, unknown_value, is_lossy=False)

    @cached_property
    def _known(self) -> Pixels:
        if self._alpha is not None:
            alpha = self._alpha[0]
            transparent, opaque = float(load_pixels(alpha.min())), _get_maximum(alpha)
            if transparent < opaque / 2:
                return self._select_on_layer(alpha, transparent, opaque)
        return self._select_by_brightness()

    def select_known_pixels(self, image: ImageData) -> Pixels:
        """Return the (Y, X) or (Z, Y, X) array that is True at the known pixels of `image`.

        Raises ValueError if the mask has another shape, is mostly grey, or appears to be inverted.
        """
        shape = self._channels.shape[1:]
        axes = "ZYX"[-len(shape) :]
        if shape != (expected := tuple(image.get_length(axis) for axis in axes)):
            raise ValueError(f"the mask has shape {shape}, but needs {expected}")
        if _is_inverted(self._known, axes, image):
            raise ValueError(
                f"the pixels that {self._path} marks as known are all one colour, and the others contain the image: "
                f"{'remove' if self._invert else 'pass'} --invert-mask, or invert the mask"
            )
        return self._known


def _is_inverted(known: Pixels, mask_axes: str, image: ImageData) -> bool:
    """Whether every channel of `image` is constant or missing where `known`, and some channel varies elsewhere."""
    other_axes = "".join(sorted(set(image.axes) - set(mask_axes)))
    pixels = permute_axes(image.pixels, image.axes, other_axes + mask_axes)
    has_known_pixels = varies_elsewhere = False
    for plane_index in np.ndindex(pixels.shape[: len(other_axes)]):
        plane = pixels[plane_index]
        known_values: set[float] = set()  # the extremes of each block
        other_values: set[float] = set()
        for index, is_known in read_sequential_blocks(known):
            block = load_pixels(plane[index])
            is_measured = np.isfinite(block)
            if image.alpha is not None and image.axes == "YXC":
                is_measured &= load_pixels(image.alpha[(*index, 0)]) > 0
            for extremes, selected in (known_values, is_known), (other_values, ~is_known):
                values = block[selected & is_measured]
                extremes.update((values.min(), values.max()) if values.size else ())
            if len(known_values) > 1:
                return False
            has_known_pixels |= bool(is_known.any())
        varies_elsewhere |= len(other_values) > 1
    return has_known_pixels and varies_elsewhere
