"""Rejects a TIFF with less data than it declares. tifffile only logs that, then omits or zero-fills the planes."""

from typing import Any

import tifffile

from . import imagej
from .ome import FileSet

_UNLABELLED_KINDS = ("generic", "uniform")
_CHAINED_KINDS = (*_UNLABELLED_KINDS, "shaped", "geotiff", "ome")
"""Kinds of series whose pages are found by following the IFD chain."""


def _is_page_present(page: Any) -> bool:
    if page is None:
        return False
    if page.parent.is_micromanager and not any(page.databytecounts):  # elsewhere, empty segments are sparse data
        return False
    file_size = page.parent.filehandle.size
    return all(
        start + length <= file_size for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)
    )


def _count_present_planes(series: tifffile.TiffPageSeries) -> int:
    """Return the number of pages of `series` whose data are complete."""
    page = series.keyframe
    if series.is_truncated or series.dataoffset is not None:  # contiguous data, possibly with a single IFD
        available_bytes = max(page.parent.filehandle.size - page.dataoffsets[0], 0)
        return min(available_bytes // page.nbytes, series.size // page.size)
    return sum(map(_is_page_present, series))


def _check_plane_count(present_count: int, declared_count: int, source: str) -> None:
    if present_count < declared_count:
        raise ValueError(
            f"it is incomplete: {source} declares {declared_count} planes, "
            f"but {declared_count - present_count} are missing or truncated"
        )


def _check_ifd_chain(file: tifffile.TiffFile) -> None:
    """The last readable IFD must end with a null pointer."""
    page_count = len(file.pages)
    if (position := file.pages.next_page_offset) is None:
        return
    file.filehandle.seek(position)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError(f"it is truncated or damaged: the pages after page {page_count} are missing")


def check_complete(file: tifffile.TiffFile, file_set: FileSet) -> None:
    """Raise ValueError if a plane, page or image that `file` declares is missing."""
    if not file.series:
        raise ValueError("it is truncated or damaged: it contains no image")
    kind = file.series[0].kind
    present_counts = [_count_present_planes(series) for series in file.series]
    if kind in (*_UNLABELLED_KINDS, "ome"):
        _check_plane_count(sum(present_counts), file_set.count_planes(), "its OME-XML")
    if kind in (*_UNLABELLED_KINDS, "imagej") and file.imagej_metadata:
        declared_count = imagej.count_planes(file.imagej_metadata, file.pages.first.samplesperpixel)
        _check_plane_count(sum(present_counts), declared_count, "its ImageJ header")
    for index, series in enumerate(file.series):
        _check_plane_count(present_counts[index], series.size // series.keyframe.size, f"image {index}")
    if kind == "ome" and len(file.series) != len(file_set.images):
        raise ValueError(f"its OME-XML declares {len(file_set.images)} images, but {len(file.series)} can be read")
    if kind in _CHAINED_KINDS:
        _check_ifd_chain(file)
