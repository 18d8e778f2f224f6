"""Marks and recognises the Zarr stores that pnpfast wrote, which are the only directories that it replaces."""

import re
from pathlib import Path
from typing import Any

import zarr

from .. import io
from ..io import registry
from ..io.atomic import replace_atomically
from ..io.ngff import get_ome_attributes
from ..io.zarr_store import ATTRIBUTE_FORMAT

_METADATA_FILES = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".DS_Store"}
_CHUNK_KEY = re.compile(r"(c/)?\d+(/\d+)*")

_UNMARKED_CHUNK_SIDE = 1024
"""The chunk length along Y and X in the stores of pnpfast 0.1, which need not have a `pnpfast` attribute."""


def write_marked_store(path: Path, *images: io.ImageData, dtype: str | None) -> float:
    """Call `io.write_images`, and add the `pnpfast` attribute to the store's root before it appears at `path`."""
    with replace_atomically(path) as temporary_path:
        clipped_fraction = io.write_images(temporary_path, *images, dtype=dtype)
        zarr.open(temporary_path, mode="r+").attrs.setdefault("pnpfast", {"format": ATTRIBUTE_FORMAT})
    return clipped_fraction


def _get_multiscales(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return get_ome_attributes(attributes).get("multiscales", [])


def _list_attribute_names(path: Path) -> set[str]:
    """Return the names of the attributes of a store, with the keys of its OME metadata and of its multiscales."""
    attributes = dict(zarr.open(path, mode="r").attrs)
    return set(attributes).union(attributes.get("ome", {}), *_get_multiscales(attributes))


def _contains_only_chunks(directory: Path) -> bool:
    keys = (path.relative_to(directory) for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return all(key.as_posix() in _METADATA_FILES or _CHUNK_KEY.fullmatch(key.as_posix()) for key in keys)


def _has_unmarked_layout(array: zarr.Array) -> bool:
    """Return whether `array` has the sample type, fill value, chunks and codec that pnpfast 0.1 wrote."""
    if array.dtype != "float32" or array.fill_value != 0 or array.shards:
        return False
    metadata = array.metadata.to_dict()
    sides = [min(length, _UNMARKED_CHUNK_SIDE) for length in array.shape]
    if metadata["zarr_format"] == 2:  # has no axis names
        chunks_match = all(chunk in (1, side) for chunk, side in zip(array.chunks, sides, strict=True))
        codec = (metadata["compressor"] or {}).get("id")
        return chunks_match and codec == "blosc" and metadata["dimension_separator"] == "/"
    names = metadata.get("dimension_names") or ()
    if not {"y", "x"} <= set(names) or [codec["name"] for codec in metadata["codecs"]] != ["bytes", "zstd"]:
        return False
    return array.chunks == tuple(
        side if name in ("y", "x", "s") else 1 for name, side in zip(names, sides, strict=True)
    )


def _matches_result_layout(path: Path, source: Path | None) -> bool:
    root = zarr.open(path, mode="r")
    array_paths = [path]
    if isinstance(root, zarr.Group):
        (multiscale,) = _get_multiscales(dict(root.attrs))
        level_names = {str(level) for level in range(len(multiscale["datasets"]))}
        if not level_names or {member.name for member in path.iterdir()} - _METADATA_FILES != level_names:
            return False
        array_paths = [path / name for name in level_names]
    arrays = [zarr.open_array(array_path, mode="r") for array_path in array_paths]
    if not all(map(_contains_only_chunks, array_paths)):
        return False
    if "pnpfast" in root.attrs:
        return True
    # An unmarked result has only the attributes of its input, or minimal OME metadata; Zarr 2 comes only from Zarr 2.
    expected_names = {"ome", "version", "multiscales", "axes", "datasets"}
    expected_format = {3}
    if source and registry.is_zarr(source):
        expected_names |= _list_attribute_names(source)
        expected_format.add(zarr.open(source, mode="r").metadata.zarr_format)
    return (
        _list_attribute_names(path) <= expected_names
        and root.metadata.zarr_format in expected_format
        and all(map(_has_unmarked_layout, arrays))
    )


def is_pnpfast_store(path: Path, source: Path | None) -> bool:
    """Return whether the Zarr store `path` is a result of pnpfast to which nothing, such as labels, has been added.

    A result has a `pnpfast` attribute, or exactly the layout in which pnpfast 0.1 wrote a result of `source`.
    """
    try:
        return _matches_result_layout(path, source)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # metadata that pnpfast never writes
        return False
