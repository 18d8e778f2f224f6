"""Selection of the output sample type, and conversion of restored values to it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .chunks import read_sequential_blocks
from .image import ImageData
from .registry import TIFF, Format

DTYPES = ("same", "uint8", "uint16", "float32")
"""Values of the `dtype` parameter, besides None."""

UNIT_RANGE_PEAK = 2.0
"""Floating-point data with a lower maximum are normalised to [0, 1], possibly with overshoot."""


def select_dtype(image: ImageData, file_format: Format, dtype: str | None) -> np.dtype:
    """Return the sample type in which `file_format` stores `image`.

    With `dtype=None`, photo formats and RGB integer TIFFs keep the input's type; everything else is float32.
    """
    if dtype is not None and dtype not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}; expected one of {', '.join(DTYPES)}")
    source = image.sample_dtype
    if dtype is None:
        # ImageJ stores three measured channels as RGB48.
        is_composite = image.tiff.imagej is not None and source.itemsize > 1
        is_photograph = image.is_rgb and source.kind in "iu" and not is_composite
        keeps_type = file_format.is_photo or (file_format is TIFF and is_photograph)
        dtype = "same" if keeps_type else "float32"
    return source if dtype == "same" else np.dtype(dtype)


def set_output_dtype(image: ImageData, dtype: np.dtype) -> ImageData:
    """Return `image` with the output type `dtype`, and the white level from which `Quantizer` rescales to it."""
    white = image.get_white_level()
    if dtype.kind != "f" and image.sample_dtype.kind == "f":
        peak = float(np.nanmax(image.pixels))
        if peak < UNIT_RANGE_PEAK and not image.is_rgb:
            raise ValueError(
                f"its largest value is {peak:.3g}, so rounding to {dtype} would erase it: pass --dtype float32"
            )
        white = 1.0 if peak < UNIT_RANGE_PEAK else None
    return replace(image, stored_dtype=dtype, white_level=white)


class Quantizer:
    """Converts blocks of an image's samples to `image.sample_dtype`, and counts the clipped values.

    An integer type is rescaled so that `image.white_level` becomes its maximum; a floating-point type keeps the units.
    NaN is stored as `nodata`, which is None if the image has no no-data value.
    """

    def __init__(self, image: ImageData, keep_nan: bool = True) -> None:
        """With `keep_nan`, a floating-point type stores missing samples as NaN instead of `image.nodata`."""
        self.dtype = image.sample_dtype
        self._is_integer = self.dtype.kind != "f"
        self._range = np.iinfo(self.dtype) if self._is_integer else np.finfo(self.dtype)
        self.scale = float(self._range.max) / image.white_level if self._is_integer and image.white_level else 1.0
        self._alpha_index = None if image.alpha is None else image.get_length("C")
        self.value_count = image.pixels.size
        self.clipped_count = 0
        self.nodata = None if image.nodata is None else self._convert_nodata(image.nodata, keep_nan)

    def _convert_nodata(self, nodata: float, keep_nan: bool) -> float:
        in_range = float(self._range.min) <= nodata * self.scale <= float(self._range.max)
        if not self._is_integer:
            return float(self.dtype.type(nodata)) if in_range and not keep_nan else np.nan
        if not in_range:
            raise ValueError(f"{self.dtype} cannot store its no-data value {nodata:g}: pass --dtype float32")
        return round(nodata * self.scale)

    @property
    def clipped_fraction(self) -> float:
        """The number of values clipped so far, relative to the size of the image."""
        return self.clipped_count / self.value_count

    def convert_block(self, values: NDArray) -> NDArray:
        """Return `values`, a block of the image's samples, in the output type."""
        samples = self._round_block(values) if self._is_integer else values.astype(self.dtype, copy=False)
        if self.nodata is None or np.isnan(self.nodata):
            return samples
        # A valid sample that equals the no-data value moves to the adjacent representable value.
        nodata = self.dtype.type(self.nodata)
        step = -1 if self.nodata > 0 else 1
        adjacent = self.nodata + step if self._is_integer else np.nextafter(nodata, self.dtype.type(step * np.inf))
        collides = samples == nodata
        if self._alpha_index == samples.shape[-1] - 1:  # interleaved alpha has no no-data value
            collides[..., -1] = False
        samples = np.where(collides, self.dtype.type(adjacent), samples)
        return np.where(np.isnan(values), nodata, samples)

    def _round_block(self, values: NDArray) -> NDArray:
        rounded = np.multiply(values, self.scale, dtype=np.promote_types(self.dtype, np.float32))
        np.rint(np.nan_to_num(rounded, copy=False), out=rounded)
        # The maximum of a 64-bit integer type rounds up in float64, and would overflow.
        maximum = float(np.floor(np.nextafter(float(self._range.max) + 1, 0)))
        clipped = rounded.clip(float(self._range.min), maximum)
        self.clipped_count += int(np.count_nonzero(clipped != rounded))
        return clipped.astype(self.dtype)


def compute_clipped_fraction(quantizers: Sequence[Quantizer]) -> float:
    """Return the fraction of clipped values over several images."""
    clipped_count = sum(quantizer.clipped_count for quantizer in quantizers)
    return clipped_count / sum(quantizer.value_count for quantizer in quantizers)


def quantize_samples(image: ImageData) -> tuple[NDArray, float]:
    """Return `image.samples` as `image.sample_dtype`, and the fraction of values that were clipped."""
    samples, quantizer = image.samples, Quantizer(image)
    result = np.empty(samples.shape, quantizer.dtype)
    for index, values in read_sequential_blocks(samples):
        result[index] = quantizer.convert_block(values)
    return result, quantizer.clipped_fraction
