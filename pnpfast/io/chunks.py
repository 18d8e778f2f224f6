"""Block-wise access to pixels that stay on disk, and the size limits for decoding."""

__lazy_modules__ = ["dask.array"]

from collections.abc import Iterator
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..core.memory import MAX_IMAGE_VALUES
from ..core.regions import Region, iterate_blocks

Pixels = Any
"""A NumPy array, or a Dask array that reads as it is computed."""

CHUNK_BYTES = 1 << 24
"""Bytes that are read or written at a time. An image that is no larger is loaded whole."""


def check_decode_size(shape: tuple[int, ...], decode_bytes: int, max_decode_bytes: int) -> None:
    """Raise ValueError if `shape` is too large, or `decode_bytes`, which are decoded at once, exceed the limit."""
    declaration = f"it declares {' × '.join(f'{length:,}' for length in shape)} values"
    if prod(shape) > MAX_IMAGE_VALUES:
        raise ValueError(f"{declaration}, but the limit is {MAX_IMAGE_VALUES:,}")
    if decode_bytes > max_decode_bytes:
        raise ValueError(
            f"{declaration}, which take {decode_bytes / 1e9:.3g} GB to decode, but the memory limit is "
            f"{max_decode_bytes / 1e9:.3g} GB: save it as a tiled TIFF or as Zarr, or raise --memory"
        )


def wrap_in_dask(array: Any, chunks: Any) -> da.Array:
    """Return a Dask array with `chunks` over any object that has `shape`, `ndim` and `dtype` and can be sliced."""
    meta = np.empty((0,) * len(array.shape), array.dtype)
    return da.from_array(array, chunks, name=False, fancy=False, meta=meta)


def evaluate_view(view: Any) -> Pixels:
    """Return the values of an object that computes them as it is sliced: loaded if small, else as a Dask array.

    `view` may have `chunks`, as a Zarr array has.
    """
    if prod(view.shape) * view.dtype.itemsize <= CHUNK_BYTES:
        return view[(slice(None),) * len(view.shape)]
    chunks = da.core.normalize_chunks("auto", view.shape, CHUNK_BYTES, view.dtype, getattr(view, "chunks", None))
    return wrap_in_dask(view, chunks)


def open_stored_array(array: Any, max_decode_bytes: int) -> Pixels:
    """Return `evaluate_view(array)`. Raise ValueError if one stored chunk exceeds `max_decode_bytes`."""
    chunk_bytes = prod(getattr(array, "chunks", None) or ()) * array.dtype.itemsize
    check_decode_size(array.shape, chunk_bytes, max_decode_bytes)
    return evaluate_view(array)


def load_pixels(pixels: Pixels) -> NDArray:
    """Return `pixels` as a NumPy array. A Dask array is computed on the calling thread."""
    return pixels.compute(scheduler="synchronous") if hasattr(pixels, "dask") else pixels


def read_blocks(pixels: Pixels, block_shape: tuple[int, ...]) -> Iterator[tuple[Region, NDArray]]:
    """Yield the index and the values of each block of `block_shape`, in the order of the axes."""
    for index in iterate_blocks(pixels.shape, block_shape):
        yield index, load_pixels(pixels[index])


def read_sequential_blocks(pixels: Pixels) -> Iterator[tuple[Region, NDArray]]:
    """Yield blocks of about `CHUNK_BYTES` bytes that are consecutive in C order."""
    block_shape = tuple(max(1, CHUNK_BYTES // 4 // prod(pixels.shape[axis + 1 :])) for axis in range(pixels.ndim))
    return read_blocks(pixels, block_shape)
