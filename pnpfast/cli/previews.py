"""Shared by plots, contact sheets and the demo: displayable planes, and writing a preview."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import io
from ..core.layout import permute_axes
from ..io import registry
from .locks import lock_output
from .protection import check_outputs, write_output


def get_central_span(span: slice, max_length: int) -> slice:
    """Return the central `max_length` indices of `span`, or all of it if it is shorter."""
    start = max((span.start + span.stop - max_length) // 2, span.start)
    return slice(start, min(start + max_length, span.stop))


def extract_plane(array: NDArray, axes: str) -> NDArray:
    """Return the central plane of `array` as float32 (Y, X, 1 or 3). Unless there are three, channels are averaged."""
    index = tuple(slice(None) if axis in "YXC" else length // 2 for axis, length in zip(axes, array.shape, strict=True))
    plane_axes = "".join(axis for axis in axes if axis in "YXC")
    plane = permute_axes(array[index], plane_axes, "YXC").astype(np.float32)
    return plane if plane.shape[2] == 3 else plane.mean(2, keepdims=True)


def convert_to_rgb8(plane: NDArray, reference: NDArray, image: io.ImageData) -> NDArray:
    """Return `plane` as 8-bit RGB. Unless `image` has 8 bits, the range of `reference` maps to 0 to 255."""
    low, high = (0, 255) if image.pixels.dtype == np.uint8 else np.nanquantile(reference, [0.001, 0.999])
    scaled = np.nan_to_num((plane - low) / ((high - low) or 1)).clip(0, 1)
    return (255 * np.broadcast_to(scaled, (*plane.shape[:2], 3))).round().astype(np.uint8)


def check_preview_output(output: Path, inputs: set[Path]) -> None:
    """Raise ValueError if `output` has no known format, or may not be replaced."""
    registry.require_format(output)
    check_outputs(inputs, [(output, None)])


def write_preview(output: Path, image: io.ImageData) -> None:
    """Write `image` to `output`, after any other run has released its lock on it."""
    with lock_output(output, wait=True):
        write_output(output, image)
