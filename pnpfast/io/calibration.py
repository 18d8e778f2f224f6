"""Conversion of stored values to measured values: no-data markers, linear scaling and lookup tables."""

from dataclasses import replace

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.validation import FLOAT32_MAX
from .chunks import Pixels
from .image import ImageData


def apply_table(table: NDArray, indices: Pixels) -> Pixels:
    """Return `table[indices]`, lazily if `indices` is a Dask array."""
    return indices.map_blocks(table.take, dtype=table.dtype) if isinstance(indices, da.Array) else table[indices]


def mask_nodata(image: ImageData, nodata: float | None) -> ImageData:
    """Return `image` with NaN for samples that equal `nodata`. A value outside the type's range marks nothing."""
    if nodata is None:
        return image
    pixels, dtype = image.pixels, image.sample_dtype
    if dtype.kind != "f" and not (float(nodata).is_integer() and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max):
        return image
    missing = pixels == nodata
    if dtype == np.float32 and abs(abs(nodata) / FLOAT32_MAX - 1) < 1e-5:  # often printed with only six digits
        missing |= pixels == np.sign(nodata) * FLOAT32_MAX
    values = np.where(missing, np.float32(np.nan), pixels).astype(np.float32, copy=False)
    return replace(image, pixels=values, stored_dtype=dtype, nodata=nodata)


def apply_scaling(image: ImageData, scale: ArrayLike, offset: ArrayLike) -> ImageData:
    """Return `image` with the float32 values `pixels * scale + offset`. Missing samples stay NaN."""
    values = (image.pixels * np.asarray(scale, float) + np.asarray(offset, float)).astype(np.float32)
    return replace(
        image, pixels=values, stored_dtype=None, white_level=None, nodata=None if image.nodata is None else np.nan
    )
