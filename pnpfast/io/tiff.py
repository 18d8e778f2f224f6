"""TIFF pixel data and tags. The metadata of ImageJ, OME and GeoTIFF each have their own module."""

__lazy_modules__ = ["zarr"]

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from . import exif, geotiff, icc, imagej, ome, xmp
from .axes import override_axes, to_solver_axes
from .calibration import apply_scaling, apply_table, mask_nodata
from .chunks import CHUNK_BYTES, Pixels, check_decode_size, open_stored_array, read_blocks
from .image import ImageData
from .length_units import unify_units
from .photo_metadata import copy_iptc_credits
from .quantization import Quantizer, compute_clipped_fraction
from .tiff_validation import check_complete

TILE_SIDE = 512
BIGTIFF_BYTES = 3e9
"""Bytes of pixels above which a file is a BigTIFF."""

_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_ALPHA_KINDS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_SUPPORTED_PHOTOMETRICS = (*_GREY_PHOTOMETRICS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
_SLIDE_ATTACHMENTS = ("Thumbnail", "Label", "Macro", "Overview")
_CAPTIONED_KINDS = ("generic", "uniform", "shaped", "geotiff")

_ORIENTATION = 274
_XMP = 700
_IPTC = 33723
_CHROMATICITY_TAGS = (318, 319)  # WhitePoint, PrimaryChromaticities

_IMAGEJ_AXIS_KEYS = ("mode", "LUTs", "Ranges", "Labels", "finterval", "fps", "tunit")
_OME_AXIS_KEYS = ("Channel", "TimeIncrement", "TimeIncrementUnit")
"""Metadata that is valid only for the axes as the file labels them."""


def _update_metadata(image: ImageData, **changes: Any) -> ImageData:
    """Return `image` with `changes` to the fields of its `TiffMetadata`."""
    return replace(image, tiff=replace(image.tiff, **changes))


def _omit_keys(metadata: dict[str, Any] | None, keys: tuple[str, ...]) -> dict[str, Any] | None:
    return None if metadata is None else {key: value for key, value in metadata.items() if key not in keys}


def _read_pixels(series: tifffile.TiffPageSeries, max_decode_bytes: int) -> Pixels:
    byte_count = prod(series.shape) * series.dtype.itemsize
    if byte_count <= CHUNK_BYTES:
        check_decode_size(series.shape, byte_count, max_decode_bytes)
        return series.asarray()
    check_decode_size(series.shape, 0, max_decode_bytes)
    return open_stored_array(zarr.open_array(series.aszarr(level=0), mode="r"), max_decode_bytes)


def _expand_palette(indices: Pixels, page: Any) -> Pixels:
    """Return RGB samples, followed by an alpha sample if one index is the no-data value."""
    colours = np.asarray(page.colormap)
    tables = list(colours >> 8 if colours.max() > 255 else colours)
    if (nodata := geotiff.read_nodata(page)) is not None:
        tables.append(255 * (np.arange(colours.shape[1]) != nodata))
    return np.stack([apply_table(table.astype(np.uint8), indices.astype(np.uint16)) for table in tables], -1)


def _read_samples(series: tifffile.TiffPageSeries, max_decode_bytes: int, axes: str | None) -> ImageData:
    """Return the stored samples of `series`, with their axes, alpha channel and white level."""
    page = series.keyframe
    photometric = page.photometric
    if photometric not in _SUPPORTED_PHOTOMETRICS and not (
        photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    ):
        raise ValueError(f"its colours are {PHOTOMETRIC(photometric).name}: convert it to RGB")
    file_axes = override_axes(series.axes, series.shape, axes) if axes else series.axes
    pixels = _read_pixels(series, max_decode_bytes)
    white = None
    is_rgb = "S" in file_axes and photometric not in _GREY_PHOTOMETRICS
    alpha_kind = page.extrasamples[-1] if "S" in file_axes and page.extrasamples else None
    if photometric == PHOTOMETRIC.PALETTE and not page.parent.is_imagej:  # ImageJ's palettes only tint measurements
        pixels, file_axes, is_rgb = _expand_palette(pixels, page), file_axes + "S", True
        alpha_kind = EXTRASAMPLE.UNASSALPHA if pixels.shape[-1] == 4 else None
    elif pixels.dtype == bool:
        pixels = 255 * pixels.astype(np.uint8)
    elif pixels.dtype.kind == "u" and page.bitspersample in range(2, 16) and page.bitspersample != 8:
        white = 2**page.bitspersample - 1
    if "S" in file_axes:
        pixels, file_axes = np.moveaxis(pixels, file_axes.index("S"), -1), file_axes.replace("S", "") + "S"
        if pixels.shape[-1] == 1 and "C" in file_axes:
            pixels, file_axes = pixels[..., 0], file_axes[:-1]
    elif "C" not in file_axes:
        pixels, file_axes = pixels[..., None], file_axes + "S"
    alpha = None
    if alpha_kind in _ALPHA_KINDS:
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    return ImageData(
        pixels,
        to_solver_axes(file_axes),
        alpha,
        file_axes=file_axes.replace("B", "T"),
        white_level=white,
        is_inverted=photometric == PHOTOMETRIC.MINISWHITE,
        is_premultiplied=alpha_kind == EXTRASAMPLE.ASSOCALPHA,
        declares_rgb=is_rgb,
    )


def _read_tag_bytes(page: Any, code: int) -> bytes:
    return page.tags[code].astuple()[3] if code in page.tags else b""


def _add_descriptive_tags(image: ImageData, series: tifffile.TiffPageSeries) -> ImageData:
    """Add the colour space, the authorship and the caption, none of which depend on the grid."""
    page = series.keyframe
    chromaticities = [page.tags[code] for code in _CHROMATICITY_TAGS if code in page.tags]
    tags = [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in chromaticities]
    credits = exif.Exif(exif.read_tiff_exif(page.parent, page))
    if records := _read_tag_bytes(page, _IPTC):
        tags.append((_IPTC, DATATYPE.UNDEFINED, len(records), records, True))
        copy_iptc_credits(records, credits)
    image = _update_metadata(image, tags=tags)
    # Structured descriptions state the layout of the input, and would be false for a result.
    if series.kind in _CAPTIONED_KINDS and not page.description.startswith(("<", "{", "ImageJ=", "shape=")):
        image = _update_metadata(image, caption=page.description.encode() or None)
    packet = xmp.remove_stale_properties(_read_tag_bytes(page, _XMP))
    return replace(image, icc=page.iccprofile, exif=credits.encode(), xmp=packet)


def _add_geometry(image: ImageData, file: tifffile.TiffFile, index: int, file_set: ome.FileSet) -> ImageData:
    """Add the pixel size, the georeferencing, and the metadata of OME or ImageJ."""
    series = file.series[index]
    page = series.keyframe
    ome_metadata = imagej_metadata = None
    instrument = file_set.read_instrument(index) if series.kind == "ome" else ()
    unit = _UNITS.get(page.resolutionunit, "")
    resolutions = {axis: page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY"}
    lengths = {axis: length / count for axis, (count, length) in resolutions.items() if count}
    sizes = {axis: (length, unit) for axis, length in lengths.items() if unit}
    if series.kind == "ome":
        sizes, ome_metadata = file_set.read_metadata(index)
        image = replace(image, optics=file_set.read_optics(index))
    elif file.imagej_metadata:
        sizes, imagej_metadata = imagej.read_metadata(file.imagej_metadata, lengths, unit, "Z" in series.axes)
    image = _update_metadata(
        image,
        georeferencing=geotiff.read_georeferencing(page),
        ome=ome_metadata,
        ome_instrument=instrument,
        imagej=imagej_metadata,
    )
    pixel_size, unit = unify_units(sizes)
    return replace(image, pixel_size=pixel_size, unit=unit)


def _calibrate_values(image: ImageData, page: Any) -> ImageData:
    """Apply the no-data value and the value calibration of GDAL or ImageJ."""
    scaling, gdal_xml = geotiff.read_band_metadata(page)
    image = _update_metadata(image, gdal_xml=gdal_xml)
    if page.photometric != PHOTOMETRIC.PALETTE:
        image = mask_nodata(image, geotiff.read_nodata(page))
    if scaling is not None:
        band_count = image.get_length("C") if image.file_axes.endswith("S") else 1
        if band_count + (image.alpha is not None) != page.samplesperpixel:
            raise ValueError("its bands have GDAL scales and offsets, so --axes must label them as C")
        return apply_scaling(image, *(terms[:band_count] for terms in scaling))
    metadata = page.parent.imagej_metadata or {}
    table = imagej.build_calibration_table(metadata, image.pixels.dtype, image.is_inverted)
    if table is None or image.is_rgb:
        return image
    image = _update_metadata(image, imagej=_omit_keys(image.tiff.imagej, ("Ranges",)))  # they are in stored values
    return replace(image, pixels=apply_table(table, image.pixels), white_level=None)


def _read_image(
    file: tifffile.TiffFile, index: int, file_set: ome.FileSet, max_decode_bytes: int, axes: str | None
) -> ImageData:
    series = file.series[index]
    page = series.keyframe
    image = _read_samples(series, max_decode_bytes, axes)
    with ExitStack() as stack:
        if (handle := page.parent.filehandle).closed:  # another file of the set, whose tags are read on demand
            handle.open()
            stack.callback(handle.close)
        image = _add_descriptive_tags(_add_geometry(image, file, index, file_set), series)
        image = _calibrate_values(image, page)
    if axes and axes.replace("B", "T") != series.axes.replace("S", "C"):
        image = _update_metadata(
            image,
            imagej=_omit_keys(image.tiff.imagej, _IMAGEJ_AXIS_KEYS),
            ome=_omit_keys(image.tiff.ome, _OME_AXIS_KEYS),
        )
    if image.tiff.georeferencing:  # georeferencing refers to the stored rows and columns
        return image
    return image.apply_orientation(page.tags.valueof(_ORIENTATION, 1))


def read_images(path: Path, max_decode_bytes: int, axes: str | None = None) -> list[ImageData]:
    """Return each full-resolution image of a TIFF, or of the OME-TIFF set to which it belongs."""
    file_set = ome.FileSet(path)
    file_set.check_files_exist()
    with tifffile.TiffFile(file_set.entry_path, omexml=file_set.companion_xml) as file:
        check_complete(file, file_set)
        indices = [
            index
            for index, series in enumerate(file.series)
            if not series.keyframe.is_reduced and (index == 0 or series.name not in _SLIDE_ATTACHMENTS)
        ] or [0]
        return [_read_image(file, index, file_set, max_decode_bytes // len(indices), axes) for index in indices]


def _encode_segments(samples: Pixels, row_axis: int, is_tiled: bool, quantizer: Quantizer) -> Iterator[bytes]:
    """Yield each page, or each tile of each page.

    tifffile would write arrays with `ndarray.tofile`, which can ignore a short write.
    """
    plane_shape = (TILE_SIDE, 8 * TILE_SIDE) if is_tiled else samples.shape[row_axis : row_axis + 2]
    for _, block in read_blocks(samples, (*[1] * row_axis, *plane_shape, *samples.shape[row_axis + 2 :])):
        plane = quantizer.convert_block(block.reshape(block.shape[row_axis:]))
        if is_tiled:
            padding = [(0, -size % TILE_SIDE if axis < 2 else 0) for axis, size in enumerate(plane.shape)]
            plane = np.pad(plane, padding)
        for segment in np.split(plane, plane.shape[1] // TILE_SIDE if is_tiled else 1, axis=1):
            yield segment.tobytes()


def _arrange_samples(image: ImageData, variant: str) -> tuple[Pixels, str]:
    """Return the samples and their axes, in an order that `variant` can store."""
    samples, file_axes = image.get_stored_samples()
    if variant != "plain":
        pairs = zip(file_axes, image.axes.replace("B", "T"), strict=False)
        file_axes = "".join(file_axis if file_axis in "TZCYXS" else solver_axis for file_axis, solver_axis in pairs)
    trailing_axes = "TZCYXS" if variant == "imagej" else "YXS"
    # The order is by index, not by letter, because a plain TIFF may repeat Q, the letter of an unknown axis.
    order = sorted(range(len(file_axes)), key=lambda index: trailing_axes.find(file_axes[index]))
    return samples.transpose(order), "".join(file_axes[index] for index in order)


def _is_tiled(image: ImageData) -> bool:
    return image.get_length("Y") * image.get_length("X") * 4 > CHUNK_BYTES


def _fits_imagej(image: ImageData) -> bool:
    if _is_tiled(image) or (image.unit and not {"X", "Y"} <= image.pixel_size.keys()):
        return False
    if "S" in image.get_stored_samples()[1]:
        return image.is_rgb and image.samples.shape[-1] == 3 and image.sample_dtype == np.uint8
    return image.sample_dtype.name in ("uint8", "uint16", "int16", "float32")


def _select_variant(images: tuple[ImageData, ...], is_bigtiff: bool, name: str) -> str:
    """Return "ome", "imagej" or "plain": the input's variant, or one that can store its z step."""
    first = images[0]
    if first.tiff.ome is not None or ".ome." in name.lower():
        return "ome"
    if first.tiff.imagej is None and not ("Z" in first.pixel_size and "Z" in first.axes):
        return "plain"
    return "imagej" if not is_bigtiff and len(images) == 1 and _fits_imagej(first) else "ome"


def _get_resolution(image: ImageData, variant: str) -> tuple[tuple[float, float] | None, RESUNIT]:
    """Return the values of the resolution tags. ImageJ stores the unit in its own metadata."""
    unit, code = ("inch", RESUNIT.INCH) if image.unit == "inch" else ("cm", RESUNIT.CENTIMETER)
    if variant != "imagej" and (resolution := image.get_resolution(unit)):
        return resolution, code
    if {"X", "Y"} <= image.pixel_size.keys():
        return (1 / image.pixel_size["X"], 1 / image.pixel_size["Y"]), RESUNIT.NONE
    return None, RESUNIT.NONE


def _write_image(writer: tifffile.TiffWriter, image: ImageData, variant: str, is_bigtiff: bool, name: str) -> Quantizer:
    image = icc.convert_8_bit_linear_to_srgb(image)
    samples, file_axes = _arrange_samples(image, variant)
    quantizer = Quantizer(image, keep_nan=False)
    is_tiled = _is_tiled(image)
    metadata: dict[str, Any] = {"axes": file_axes}
    if variant == "imagej":
        metadata |= imagej.build_metadata(image, is_rescaled=quantizer.scale != 1)
    elif variant == "ome":
        metadata |= ome.build_metadata(image, name)
    tags = exif.build_tiff_tags(image, is_bigtiff) + geotiff.build_tags(image, quantizer.nodata) + image.tiff.tags
    if image.xmp:
        tags.append((_XMP, DATATYPE.BYTE, len(image.xmp), image.xmp, True))
    colour_count = 3 if image.is_rgb else 1
    extra_samples = [EXTRASAMPLE.UNSPECIFIED] * (image.get_length("C") - colour_count) if "S" in file_axes else []
    if image.alpha is not None:
        extra_samples.append(EXTRASAMPLE.ASSOCALPHA if image.is_premultiplied else EXTRASAMPLE.UNASSALPHA)
    grey_photometric = "miniswhite" if image.is_inverted else "minisblack"
    resolution, resolution_unit = _get_resolution(image, variant)
    writer.write(
        _encode_segments(samples, file_axes.index("Y"), is_tiled, quantizer),
        shape=samples.shape,
        dtype=quantizer.dtype,
        tile=(TILE_SIDE, TILE_SIDE) if is_tiled else None,
        photometric="rgb" if image.is_rgb else grey_photometric,
        planarconfig="contig" if "S" in file_axes else None,
        extrasamples=extra_samples or None,
        resolution=resolution,
        resolutionunit=resolution_unit,
        iccprofile=image.icc,
        description=image.tiff.caption if variant == "plain" else None,
        extratags=tags,
        metadata=metadata,
    )
    return quantizer


def write_images(path: Path, *images: ImageData) -> float:
    """Write `images` block by block as plain, ImageJ or OME-TIFF, and return the clipped fraction."""
    is_bigtiff = sum(image.samples.size * image.sample_dtype.itemsize for image in images) > BIGTIFF_BYTES
    variant = _select_variant(images, is_bigtiff, path.name)
    # tifffile suppresses errors from closing a file that it opened, such as a failed final flush.
    with (
        path.open("w+b") as file,
        tifffile.TiffWriter(file, bigtiff=is_bigtiff, imagej=variant == "imagej", ome=variant == "ome") as writer,
    ):
        quantizers = [_write_image(writer, image, variant, is_bigtiff, path.name) for image in images]
    if variant == "ome":
        ome.insert_instruments(path, images)
    page_index = 0
    for image in images:
        exif.append_to_tiff(path, image, page_index)
        samples, file_axes = _arrange_samples(image, variant)
        page_index += prod(samples.shape[: file_axes.index("Y")])
    return compute_clipped_fraction(quantizers)
