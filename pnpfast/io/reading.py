"""Reading a file of any format."""

__lazy_modules__ = ["pnpfast.io.ome"]

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..core.layout import Layout
from ..core.memory import create_placeholder, get_max_decode_bytes
from . import registry
from .image import ImageData
from .ome import FileSet


@contextmanager
def convert_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception to a ValueError that starts with "cannot read `path`"."""
    try:
        yield
    except Exception as error:  # a damaged file makes decoders raise errors of every type
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ValueError(f"cannot read {path}: {cause[0].lower()}{cause[1:]}") from error


def _assign_axes(image: ImageData, axes: str | None) -> ImageData:
    """Return `image` with validated axes. If its file has no labels, they are `axes` or inferred from the shape."""
    pixels = image.pixels
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"its sample type is {pixels.dtype}; expected real numbers")
    is_labelled = bool(image.axes) and image.fits is None
    if is_labelled or not axes:
        axes = image.axes
    if not axes and pixels.ndim > 3:
        raise ValueError(f"its axes cannot be inferred from its shape {pixels.shape}: name them, as in --axes ZCYX")
    layout = Layout.from_array(create_placeholder(pixels.shape), axes, is_volume=False)
    return replace(image, axes=layout.axes)


def read_images(path: Path, max_decode_bytes: int | None = None, axes: str | None = None) -> list[ImageData]:
    """Return each image in a file or Zarr store. The pixels of a large one are a Dask array that reads on demand.

    Args:
        path: The file, whose suffix selects the format.
        max_decode_bytes: The most bytes to decode at once. The default is a sixth of the host's memory.
        axes: The axes in storage order, as letters of BCZYX, or T for B. It overrides the labels of a TIFF, FITS or
            Zarr file. Photo formats ignore it.

    Raises:
        ValueError: The file is missing, unsupported, damaged or too large.
    """
    axes = axes and axes.replace("T", "B")
    with convert_read_errors(path):
        if advice := registry.UNSUPPORTED_SUFFIXES.get(path.suffix.lower()):
            raise ValueError(f"it is {advice}")
        path.stat()  # a missing file gets the same error in every format
        file_format = registry.ZARR if registry.is_zarr(path) else registry.require_format(path)
        options = {"axes": axes} if file_format.has_axis_labels else {}
        max_decode_bytes = max_decode_bytes or get_max_decode_bytes(None)
        images = file_format.import_reader().read_images(path, max_decode_bytes, **options)
        return [_assign_axes(image, axes) for image in images]


def list_source_files(path: Path) -> list[Path]:
    """Return every file of the input `path`, in an order that is the same for each member of a multi-file set.

    Files with pixel data precede a separate metadata file. Missing members are listed too.
    """
    if registry.find_format(path) is registry.TIFF:
        with suppress(Exception):  # `read_images` reports a damaged file
            return FileSet(path).paths
    return [path]
