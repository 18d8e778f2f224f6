"""Writing a file of any format, and the checks that the format can store the images."""

from collections.abc import Sequence
from pathlib import Path

from . import registry
from .atomic import replace_atomically
from .image import ImageData
from .quantization import Quantizer, select_dtype, set_output_dtype
from .registry import Format
from .wcs import check_distortion


def _describe_loss(image: ImageData, file_format: Format, factor: int) -> str | None:
    """Return what `file_format` cannot store of `image` enlarged by `factor`, apart from its sample type."""
    if (image.is_inverted or image.is_premultiplied) and file_format not in (registry.TIFF, registry.NPY):
        return "a TIFF in which zero is white, or whose alpha is premultiplied"
    is_grey_or_rgb_plane = image.axes in ("YX", "YXC") and image.get_length("C") in (1, 3)
    if file_format.is_photo and not is_grey_or_rgb_plane:
        return f"an image of shape {image.pixels.shape}"
    opaque_level = image.get_white_level() or 1
    if file_format is registry.JPEG and image.alpha is not None and image.alpha.min() < opaque_level:
        return "transparency"
    if factor * max(image.pixels.shape) > file_format.max_side:
        return f"a side of over {file_format.max_side:,} pixels"
    return None


def _prepare_images(
    images: Sequence[ImageData], file_format: Format, factor: int, dtype: str | None
) -> list[ImageData]:
    """Return `images` with their output sample types. Raise ValueError if `file_format` cannot store them."""
    name = file_format.name
    if not file_format.writer:
        raise ValueError(f"{name} is read but not written: write a .tif or .png file")
    if len(images) > 1 and not file_format.has_multiple_images:
        raise ValueError(f"{name} cannot store {len(images)} separate images: write a .tif file")
    prepared = []
    for image in images:
        if loss := _describe_loss(image, file_format, factor):
            raise ValueError(f"{name} cannot store {loss}: write a .tif file")
        output_dtype = select_dtype(image, file_format, dtype)
        if file_format.dtypes and output_dtype.name not in file_format.dtypes:
            advice = f"write a .tif file, or pass --dtype {file_format.dtypes[-1]}"
            raise ValueError(f"{name} cannot store {output_dtype} pixels: {advice}")
        prepared.append(set_output_dtype(image, output_dtype))
        Quantizer(prepared[-1])  # raises if `output_dtype` cannot store the no-data value
    return prepared


def check_writable(
    images: Sequence[ImageData], path: Path, factor: int = 1, origin: tuple[int, int] = (0, 0), dtype: str | None = None
) -> None:
    """Raise ValueError if `write_images` would refuse the results of the input `images`.

    The results start at the (row, column) `origin` and are enlarged by `factor`.
    """
    file_format = registry.require_format(path)
    grid_changes = factor > 1 or any(origin)
    for image in _prepare_images(images, file_format, factor, dtype):
        if file_format is registry.FITS and image.fits and grid_changes:
            check_distortion([*image.fits.header, *image.fits.inherited_keys])


def write_images(path: Path, *images: ImageData, dtype: str | None = None) -> float:
    """Replace `path` atomically by `images`, and return the fraction of their values that were clipped.

    Args:
        path: The output, whose suffix selects the format.
        images: Usually from `ImageData.create_result`. Only TIFF and FITS store several.
        dtype: "same" (the input's type), "uint8", "uint16" or "float32". By default, photo formats and RGB integer
            TIFFs keep the input's type, and everything else is float32. Conversion between integer types rescales.

    Raises:
        ValueError: The format cannot store the images.
        OSError: The write failed. `path` keeps its content.
    """
    file_format = registry.require_format(path)
    prepared = _prepare_images(images, file_format, 1, dtype)
    writer = file_format.import_writer()
    with replace_atomically(path) as temporary_path:
        return writer.write_images(temporary_path, *prepared)
