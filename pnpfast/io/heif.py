"""HEIF and HEIC, read by pillow-heif."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.extras import import_extra
from . import icc
from .exif import Exif
from .image import ImageData
from .metadata import PhotoMetadata, PngChunk
from .photo_metadata import check_size, copy_iptc_credits, create_image

_UNSPECIFIED = 2  # code point of ITU-T H.273


def _get_code_points(info: dict[str, Any]) -> bytes | None:
    """Return the colour space of the decoded RGB samples, which have the full range, as the data of a cICP chunk."""
    nclx = info.get("nclx_profile", {})
    codes = [nclx.get(key, _UNSPECIFIED) for key in ("color_primaries", "transfer_characteristics")]
    return None if _UNSPECIFIED in codes else bytes([*codes, 0, 1])


def _create_hdr_chunks(info: dict[str, Any]) -> list[PngChunk]:
    """Return the content light level and the mastering display as PNG chunks."""
    chunks = []
    if level := info.get("content_light_level"):
        candelas = level["max_content_light_level"], level["max_pic_average_light_level"]
        chunks.append((b"cLLI", struct.pack(">II", *(10000 * value for value in candelas))))
    if display := info.get("mastering_display_colour_volume"):
        *others, red = sorted(zip(display["display_primaries_x"], display["display_primaries_y"], strict=True))
        blue, green = sorted(others, key=lambda xy: xy[1])
        white = display["white_point_x"], display["white_point_y"]
        luminances = display["max_display_mastering_luminance"], display["min_display_mastering_luminance"]
        chunks.append((b"mDCV", struct.pack(">8H2I", *red, *green, *blue, *white, *luminances)))
    return chunks


def _decode_samples(heif_image: Any) -> NDArray:
    """Return (H, W, C) samples with straight alpha. Depths of 10 and 12 bits are scaled to the range of uint16."""
    samples = np.atleast_3d(np.array(heif_image))
    if samples.dtype.itemsize == 2:
        scaled = np.linspace(0, 65535, 2 ** heif_image.info["bit_depth"]).round().astype(np.uint16)
        samples = scaled[samples]
    if heif_image.premultiplied_alpha:
        white = np.iinfo(samples.dtype).max
        gain = np.float32(white) / np.maximum(samples[..., -1:], 1)
        samples[..., :-1] = (samples[..., :-1] * gain).round().clip(0, white)
    return samples


def _decode_image(heif_image: Any, max_decode_bytes: int) -> ImageData:
    info = heif_image.info
    is_grey = not heif_image.mode.startswith("RGB")
    sample_count = (1 if is_grey else 3) + heif_image.has_alpha
    width, height = heif_image.size
    check_size(width, height, sample_count * (2 if info["bit_depth"] > 8 else 1), max_decode_bytes)
    exif = Exif(info["exif"])
    iptc = next((block["data"] for block in info["metadata"] if block["type"] == "iptc"), b"")
    copy_iptc_credits(iptc, exif)
    profile, chunks = info.get("icc_profile"), _create_hdr_chunks(info)
    if code_points := _get_code_points(info):
        profile = icc.convert_code_points(code_points, is_grey)
        chunks.insert(0, (b"cICP", code_points))
    metadata = PhotoMetadata(png_chunks=chunks, iptc=iptc)
    return create_image(_decode_samples(heif_image), exif, info.get("xmp"), profile, metadata=metadata, is_upright=True)


def read_images(path: Path, max_decode_bytes: int) -> list[ImageData]:
    """Return each top-level image, the primary one first, without thumbnails, depth maps and gain maps."""
    pillow_heif = import_extra("pillow_heif", "reading HEIF", "photo")
    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    images = sorted(file, key=lambda heif_image: not heif_image.info["primary"])
    return [_decode_image(heif_image, max_decode_bytes // len(images)) for heif_image in images]
