"""Results that are built without a solver, for tests of the file formats."""

import numpy as np

from pnpfast import io


def regrid_image(image, factor=1, origin=(0, 0), size=None):
    """Return a float32 result: the (height, width) `size` at `origin` of `image`, with replicated pixels."""
    pixels = image.pixels.astype(np.float32)
    for axis, start, length in zip("YX", origin, size or (None, None), strict=True):
        axis_index = image.axes.index(axis)
        span = slice(start, length and start + length)
        pixels = pixels[(slice(None),) * axis_index + (span,)].repeat(factor, axis_index)
    return image.create_result(np.nan_to_num(pixels), factor, origin)


def write_result(source, target, factor=1, dtype=None, axes=None, **grid):
    """Write each image of `source` to `target` as a result of `regrid_image`, and return `target`."""
    results = [regrid_image(image, factor, **grid) for image in io.read_images(source, axes=axes)]
    io.write_images(target, *results, dtype=dtype)
    return target


def convert_file(source, target, dtype=None, **options):
    """Call `write_result`, and return the first image of `target`."""
    return io.read_images(write_result(source, target, dtype=dtype, **options))[0]
