"""Zarr: a plain array, or the finest level of an OME-Zarr image."""

import base64
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from ..core.layout import permute_axes
from . import ngff
from .axes import override_axes, to_solver_axes
from .calibration import apply_scaling, mask_nodata
from .chunks import Pixels, open_stored_array, read_blocks, wrap_in_dask
from .image import ImageData
from .length_units import unify_units
from .metadata import ZarrMetadata
from .quantization import Quantizer

CHUNK_SIDE = 1024
"""The length of a written chunk along Y and X."""

ATTRIBUTE_FORMAT = 1
"""The version of the attribute "pnpfast", which stores the pixel size of a plain array."""

_LETTERS = {"time": "T", "channel": "C", "channels": "C", "band": "C"} | {name: name.upper() for name in "tczyxs"}
_XARRAY_DIMENSIONS = "_ARRAY_DIMENSIONS"
_NODATA_KEYS = ("_FillValue", "missing_value", "nodata")


def _parse_dimension_names(dimension_names: Sequence[str] | None) -> str:
    """Return one letter for each axis, or "" unless all axes have conventional names."""
    letters = [_LETTERS.get(str(name).lower(), "") for name in dimension_names or ()]
    return "".join(letters) if all(letters) and {"Y", "X"} <= set(letters) else ""


def _build_image(pixels: Pixels, names: str, axes: str | None, metadata: ZarrMetadata) -> ImageData:
    """`axes` overrides the file's letters `names`. The parts of `metadata` that describe other axes are dropped."""
    if axes and names:
        overridden = override_axes(names, pixels.shape, axes)
        if overridden.replace("B", "T") != names:
            metadata = replace(metadata, ome_attributes=None, dimension_names=None)
        names = overridden
    return ImageData(pixels, to_solver_axes(names), file_axes=names.replace("B", "T"), zarr=metadata)


def _read_ome_image(group: zarr.Group, max_decode_bytes: int, axes: str | None) -> ImageData:
    if not ngff.has_image(attributes := dict(group.attrs)):
        inside = ", ".join(sorted(group)[:5]) or "nothing"
        raise ValueError(
            f"it is a group, not one image: name an array or OME-Zarr image inside it (it contains {inside})"
        )
    multiscale = ngff.Multiscale(attributes)
    labels = [axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in multiscale.axes]
    if not (names := _parse_dimension_names(labels)):
        raise ValueError(f"its axes are {labels}, but they must be among t, c, z, y and x")
    if (level_path := multiscale.level_paths[0]) not in group:
        raise ValueError(f"it is incomplete: the array {level_path!r} of its finest level is missing")
    pixels = open_stored_array(group[level_path], max_decode_bytes)
    if pixels.ndim != len(names):
        raise ValueError(f"its metadata declares the axes {labels}, but its array has shape {pixels.shape}")
    metadata = ZarrMetadata(group.metadata.zarr_format, is_ome=True, ome_attributes=attributes)
    image = _build_image(pixels, names, axes, metadata)
    pixel_size, unit = unify_units(multiscale.get_pixel_sizes(names))
    return replace(image, pixel_size=pixel_size, unit=unit)


def _pop_nodata(array: zarr.Array, attributes: dict[str, Any]) -> float | None:
    """Remove the CF and xarray no-data markers from `attributes`, and return the first. NaN needs no marker."""
    markers = [attributes.pop(key, None) for key in _NODATA_KEYS]
    if array.metadata.zarr_format == 2 and _XARRAY_DIMENSIONS in attributes:
        markers.append(array.fill_value or None)  # xarray's marker; zero is merely Zarr's default
    marker = next((marker for marker in markers if marker is not None), "nan")
    if isinstance(marker, str) and marker.endswith("="):  # xarray encodes a float as the Base64 of a double
        (marker,) = struct.unpack("<d", base64.b64decode(marker))
    nodata = float(np.ravel(marker)[0])
    return None if np.isnan(nodata) else nodata


def _read_array(array: zarr.Array, max_decode_bytes: int, axes: str | None) -> ImageData:
    attributes: dict[str, Any] = dict(array.attrs)
    pnpfast_attribute = attributes.pop("pnpfast", {})
    if (version := pnpfast_attribute.get("format", ATTRIBUTE_FORMAT)) > ATTRIBUTE_FORMAT:
        raise ValueError(f"its attribute 'pnpfast' has format {version}; expected {ATTRIBUTE_FORMAT}: upgrade pnpfast")
    dimension_names = getattr(array.metadata, "dimension_names", None) or attributes.get(_XARRAY_DIMENSIONS)
    metadata = ZarrMetadata(array.metadata.zarr_format, attributes, dimension_names)
    image = _build_image(
        open_stored_array(array, max_decode_bytes), _parse_dimension_names(dimension_names), axes, metadata
    )
    geometry = pnpfast_attribute.get("pixel", {})
    image = replace(image, pixel_size=geometry.get("pitch", {}), unit=geometry.get("unit", ""))
    image = mask_nodata(image, _pop_nodata(array, attributes))
    scaling = (attributes.pop("scale_factor", 1), attributes.pop("add_offset", 0))
    return image if scaling == (1, 0) else apply_scaling(image, *scaling)


def read_images(path: Path, max_decode_bytes: int, axes: str | None = None) -> list[ImageData]:
    """Return the one image of an array or an OME-Zarr group. `axes` overrides the store's labels."""
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        return [_read_ome_image(node, max_decode_bytes, axes)]
    return [_read_array(node, max_decode_bytes, axes)]


def _create_array(
    path: Path, shape: tuple[int, ...], names: str, quantizer: Quantizer, version: int, labels: Sequence[str]
) -> zarr.Array:
    """`names` has one letter for each axis, and `labels` the dimension names that are stored."""
    options: dict[str, Any] = {"dimension_names": labels}
    if version == 2:
        options = {"chunk_key_encoding": {"name": "v2", "separator": "/"}, "compressors": {"id": "blosc"}}
    chunks = tuple(min(size, CHUNK_SIDE) if name in "YXS" else 1 for size, name in zip(shape, names, strict=True))
    return zarr.create_array(
        path,
        shape=shape,
        chunks=chunks,
        dtype=quantizer.dtype,
        fill_value=quantizer.nodata or 0,
        zarr_format=version,
        **options,
    )


def _fill_array(array: zarr.Array, samples: Pixels, quantizer: Quantizer) -> None:
    for index, block in read_blocks(samples, array.chunks):
        array[index] = quantizer.convert_block(block)


def _write_array(path: Path, image: ImageData, quantizer: Quantizer) -> None:
    samples, names = image.get_stored_samples()
    labels = list(image.zarr.dimension_names or names.lower())[: len(names)]
    array = _create_array(path, samples.shape, names, quantizer, image.zarr.zarr_format, labels)
    attributes = dict(image.zarr.attributes)
    if _XARRAY_DIMENSIONS in attributes:
        attributes[_XARRAY_DIMENSIONS] = labels
    if image.pixel_size:
        attributes["pnpfast"] = {"format": ATTRIBUTE_FORMAT, "pixel": {"pitch": image.pixel_size, "unit": image.unit}}
    if quantizer.nodata is not None and quantizer.dtype.kind != "f":
        attributes["_FillValue"] = quantizer.nodata
    array.update_attributes(attributes)
    _fill_array(array, samples, quantizer)


def _write_ome_image(path: Path, image: ImageData, quantizer: Quantizer) -> None:
    samples, names = image.get_stored_samples()
    if image.zarr.ome_attributes:
        multiscale = ngff.Multiscale(image.zarr.ome_attributes).regrid(image, quantizer.scale)
        version = image.zarr.zarr_format
    else:
        letters = [name if name in "TZ" else axis for name, axis in zip(names, image.axes, strict=False)]
        source_order = "".join(letters).replace("B", "T")
        names = "".join(sorted(source_order, key="TCZYX".index))
        samples = permute_axes(samples, source_order, names)
        multiscale = ngff.create_multiscale(image, names)
        version = 3
    zarr.create_group(path, zarr_format=version, attributes=multiscale.attributes)
    labels = [axis["name"] for axis in multiscale.axes]
    previous = None
    for level_path in multiscale.level_paths:
        if previous is not None:
            halved_axes = {names.index("Y"): 2, names.index("X"): 2}
            samples = da.coarsen(np.mean, wrap_in_dask(previous, previous.chunks), halved_axes, trim_excess=True)
            quantizer = Quantizer(replace(image, white_level=None))  # the previous level is already rescaled
        previous = _create_array(path / level_path, samples.shape, names, quantizer, version, labels)
        _fill_array(previous, samples, quantizer)


def write_images(path: Path, image: ImageData) -> float:
    """Write `image`, as OME-Zarr if its input was or `path` ends in .ome.zarr, and return the clipped fraction."""
    quantizer = Quantizer(image)
    if image.zarr.is_ome or path.name.lower().endswith(".ome.zarr"):
        _write_ome_image(path, image, quantizer)
    else:
        _write_array(path, image, quantizer)
    return quantizer.clipped_fraction
