"""Metadata that only some formats have."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PngChunk = tuple[bytes, bytes]
"""The type and the data of a PNG chunk."""


@dataclass(frozen=True)
class Optics:
    """What a microscope's file states about the acquisition. None means that it does not state a value."""

    aperture: float | None = None
    immersion_index: float | None = None
    emission_wavelengths: tuple[float | None, ...] = ()  # in nanometres, one per channel
    excitation_wavelengths: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class PhotoMetadata:
    """What a PNG or JPEG result copies verbatim."""

    png_chunks: list[PngChunk] = field(default_factory=list)
    iptc: bytes = b""  # IPTC-IIM records
    jpeg_comments: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class TiffMetadata:
    """What a TIFF result inherits. `ome` and `imagej` are None unless the input is of that variant."""

    tags: list[tuple[Any, ...]] = field(default_factory=list)  # tifffile's `extratags`, copied verbatim
    caption: bytes | None = None
    georeferencing: dict[int, Any] = field(default_factory=dict)  # GeoTIFF and RPC values by tag code
    gdal_xml: str | None = None
    ome: dict[str, Any] | None = None  # with the keys of `tifffile.OmeXml`
    ome_instrument: tuple[str, ...] = ()  # XML: the Instrument, and the image's references to it and its objective
    imagej: dict[str, Any] | None = None  # with the keys of `TiffFile.imagej_metadata`


@dataclass(frozen=True)
class FitsSource:
    """The HDU from which an image was read. A FITS result copies the other HDUs from `path`."""

    path: Path
    hdu_index: int
    header: Any  # an `astropy.io.fits.Header`
    inherited_keys: list[str]  # of the primary header, under the INHERIT convention
    shape: tuple[int, ...]  # as stored, including axes of length 1


@dataclass(frozen=True)
class ZarrMetadata:
    """What a Zarr result inherits."""

    zarr_format: int = 3
    attributes: dict[str, Any] = field(default_factory=dict)  # of a plain array
    dimension_names: list[str] | None = None  # of a plain array
    is_ome: bool = False
    ome_attributes: dict[str, Any] | None = None  # of the OME-Zarr group, unless --axes contradicts them
