"""What the readers of PNG, JPEG, WebP, HEIF and camera RAW share: size limits, and metadata in an `ImageData`."""

import struct
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base

from ..core.memory import MAX_PHOTO_PIXELS
from . import xmp
from .chunks import check_decode_size
from .exif import Exif
from .image import ImageData
from .metadata import PhotoMetadata

_IPTC_CREDITS = {b"\x02\x50": Base.Artist, b"\x02\x74": Base.Copyright}  # datasets 2:80 and 2:116


def check_size(width: int, height: int, bytes_per_pixel: int, max_decode_bytes: int) -> None:
    """Raise ValueError if an image that is decoded whole exceeds `MAX_PHOTO_PIXELS` or `max_decode_bytes`."""
    if (pixel_count := width * height) > MAX_PHOTO_PIXELS:
        raise ValueError(
            f"it declares {pixel_count:,} pixels, but the limit is {MAX_PHOTO_PIXELS:,}: save it as a tiled TIFF"
        )
    check_decode_size((width, height), pixel_count * bytes_per_pixel, max_decode_bytes)


def copy_iptc_credits(iptc: bytes, exif: Exif) -> None:
    """Copy the by-line and the copyright notice of IPTC-IIM records to `exif`, which every output format carries."""
    offset = 0
    while iptc[offset : offset + 1] == b"\x1c" and offset + 5 <= len(iptc):
        dataset, size = struct.unpack_from(">2sH", iptc, offset + 1)
        offset += 5 + size
        if dataset in _IPTC_CREDITS:
            exif.add_missing_text(_IPTC_CREDITS[dataset], iptc[offset - size : offset])


def create_image(
    samples: NDArray,
    exif: Exif,
    xmp_packet: bytes | None,
    icc: bytes | None,
    resolution: tuple[float, float] | None = None,
    metadata: PhotoMetadata | None = None,
    is_upright: bool = False,
) -> ImageData:
    """Return the upright image for `samples` of shape (H, W) or (H, W, C), with alpha last if C is 2 or 4.

    `resolution` is the container's own, in pixels per inch, and overrides that of `exif`. `is_upright` means that the
    decoder has applied the orientation.
    """
    samples = np.atleast_3d(samples)
    channel_count = 1 if samples.shape[2] < 3 else 3
    orientation = exif.pop_orientation() or xmp.get_orientation(xmp_packet) or 1
    if not (resolution and min(resolution) > 0):
        resolution = exif.get_resolution()
    stored = ImageData(
        samples[..., :channel_count],
        "YXC",
        samples[..., channel_count:] if samples.shape[2] > channel_count else None,
        icc=icc or None,
        exif=exif.encode(),
        xmp=xmp.remove_stale_properties(xmp_packet),
        pixel_size={"X": 1 / resolution[0], "Y": 1 / resolution[1]} if resolution else {},
        unit="inch" if resolution else "",
        photo=metadata or PhotoMetadata(),
    )
    upright = stored.apply_orientation(orientation)
    return replace(stored, pixel_size=upright.pixel_size) if is_upright else upright
