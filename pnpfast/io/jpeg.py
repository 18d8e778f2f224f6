"""JPEG, through Pillow."""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile

from . import xmp
from .exif import Exif, create_result_exif
from .image import ImageData
from .metadata import PhotoMetadata
from .photo_encoding import quantize_photo, save_samples
from .photo_metadata import copy_iptc_credits, create_image

_APP1, _APP13, _COM = 0xFFE1, 0xFFED, 0xFFFE
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_READ_AHEAD_SIZE = 16  # bytes; libjpeg's bit buffer holds 8
_MAX_SEGMENT_SIZE = 65533
_IPTC_RESOURCE = 0x0404


def _enforce_complete_scan(buffer: BytesIO, is_progressive: bool) -> None:
    """Make truncation an error for the JPEG in `buffer`, which is positioned at its first scan.

    libjpeg decodes the zeros of a preallocated file, and fills with grey after an early end-of-image marker.
    """
    encoded, scan_offset = buffer.getvalue(), buffer.tell()
    if (end_offset := encoded.find(_END_OF_IMAGE, scan_offset)) < 0:
        raise ValueError(f"it is truncated: it ends after {len(encoded):,} bytes, without an end-of-image marker")
    if not is_progressive and encoded.find(_START_OF_SCAN, scan_offset + 2, end_offset) < 0:
        # A complete single scan decodes without the marker; an incomplete one then runs out of data.
        buffer.seek(end_offset)
        buffer.write(bytes(_READ_AHEAD_SIZE))
        buffer.truncate()


def decode_image(image: JpegImageFile, buffer: BytesIO) -> ImageData:
    """Decode the JPEG `image`, which Pillow has just opened from `buffer`. Raise ValueError if it is truncated."""
    _enforce_complete_scan(buffer, "progressive" in image.info)
    if image.mode == "CMYK":
        raise ValueError("it is in CMYK: convert it to RGB")
    info = image.info
    exif = Exif(info.get("exif"))
    iptc = info.get("photoshop", {}).get(_IPTC_RESOURCE, b"")
    copy_iptc_credits(iptc, exif)
    packet = xmp.join_jpeg_segments(payload for name, payload in image.applist if name == "APP1")
    # Without a JFIF unit, Pillow's "dpi" is EXIF's XResolution on both axes, or 72.
    resolution = info["dpi"] if info.get("jfif_unit") in (1, 2) else None
    comments = [payload for name, payload in image.applist if name == "COM"]
    metadata = PhotoMetadata(iptc=iptc, jpeg_comments=comments)
    return create_image(np.asarray(image), exif, packet, info.get("icc_profile"), resolution, metadata)


def _encode_jpeg_segments(image: ImageData) -> bytes:
    """Return the segments for XMP, IPTC and comments."""
    segments = [(_APP1, part) for part in xmp.split_into_jpeg_segments(xmp.remove_stale_properties(image.xmp))]
    if iptc := image.photo.iptc:
        resource = struct.pack(">4sHHI", b"8BIM", _IPTC_RESOURCE, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)
        segments.append((_APP13, b"Photoshop 3.0\0" + resource))
    segments += [(_COM, comment) for comment in image.photo.jpeg_comments]
    return b"".join(struct.pack(">HH", marker, 2 + len(payload)) + payload for marker, payload in segments)


def write_images(path: Path, image: ImageData) -> float:
    """Write `image` at quality 95 without chroma subsampling, and return the clipped fraction."""
    image, samples, clipped_fraction = quantize_photo(image)
    resolution = image.get_resolution("inch") or (0, 0)
    # JFIF stores 16-bit integers; EXIF stores any other resolution.
    fits_jfif = all(value < 65535.5 and abs(value - round(value)) <= 1e-3 * value for value in resolution)
    exif = create_result_exif(image, add_resolution=not fits_jfif)
    if len(exif.encode() or b"") > _MAX_SEGMENT_SIZE:
        exif.remove_tags([Base.MakerNote])
    save_samples(
        path,
        samples[..., : image.get_length("C")],
        "JPEG",
        quality=95,
        subsampling=0,
        icc_profile=image.icc,
        exif=exif.encode() or b"",
        dpi=resolution if fits_jfif else (0, 0),
        extra=_encode_jpeg_segments(image),
    )
    return clipped_fraction
