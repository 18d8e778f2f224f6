"""PNG. The pixels go through libpng, because Pillow reduces 16-bit colour to 8 bits."""

import re
import struct
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngStream, putchunk

from . import icc, xmp
from .exif import SIGNATURE as EXIF_SIGNATURE
from .exif import Exif, create_result_exif
from .image import ImageData
from .metadata import PhotoMetadata, PngChunk
from .photo_encoding import quantize_photo
from .photo_metadata import check_size, copy_iptc_credits, create_image

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_HEADER_SIZE = 33  # the signature and IHDR
_COLOUR_SPACE_TYPES = {b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM"}
_TEXT_TYPES = {b"tEXt", b"zTXt", b"iTXt"}
_COPIED_TYPES = {*_COLOUR_SPACE_TYPES, *_TEXT_TYPES, b"mDCV", b"cLLI"}
_PARSED_TYPES = {*_TEXT_TYPES, b"IHDR", b"acTL", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf"}
_XMP_KEYWORD = b"XML:com.adobe.xmp"
_REPLACED_TEXT = re.compile(
    rb"(%b|exif|Raw profile type (exif|APP1|xmp)|(exif|tiff):(thumbnail:.*|.*(Orientation|Dimension|Resolution).*))\0"
    % _XMP_KEYWORD
)
"""Keywords of text that `ImageData.exif` and `ImageData.xmp` replace, and ImageMagick's copies of the geometry."""


def _parse_chunks(encoded: bytes) -> tuple[PngStream, list[PngChunk]]:
    """Return the parsed header and metadata, and the chunks to copy. Verify each checksum up to IEND."""
    copied: list[PngChunk] = []
    buffer = BytesIO(encoded)
    stream = PngStream(buffer)
    buffer.seek(len(SIGNATURE))
    while buffer.tell() + 12 <= len(encoded):
        chunk_type, start, size = stream.read()
        if chunk_type == b"IEND":
            return stream, copied
        if start + size + 4 > len(encoded):
            break
        data = encoded[start : start + size]
        if chunk_type in _PARSED_TYPES:
            stream.call(chunk_type, start, size)
        buffer.seek(start + size)
        stream.crc(chunk_type, data)
        if chunk_type in _COPIED_TYPES and not (chunk_type in _TEXT_TYPES and _REPLACED_TEXT.match(data)):
            copied.append((chunk_type, data))
    raise ValueError(f"it is truncated: it ends after {len(encoded):,} bytes, without an IEND chunk")


def _decode_raw_profile(text: dict[str, Any], name: str) -> bytes:
    """Return a block that ImageMagick or Exiv2 stored as text: a name, a length and hexadecimal digits."""
    return bytes.fromhex("".join(text.get(f"Raw profile type {name}", "").split()[2:]))


def _select_profile(info: dict[Any, Any], chunks: list[PngChunk], is_grey: bool) -> bytes | None:
    """Return the embedded ICC profile, or one that is equivalent to the other colour chunks. None means sRGB."""
    if profile := info.get("icc_profile"):
        return profile
    if len(code_points := dict(chunks).get(b"cICP", b"")) == 4:
        return icc.convert_code_points(code_points, is_grey)
    gamma, chromaticities = info.get("gamma") or 1 / 2.2, info.get("chromaticity", icc.SRGB_CHROMATICITIES)
    if "srgb" in info or len(chromaticities) != 8 or min(chromaticities[1::2]) <= 0:
        return None
    if np.allclose([gamma, *chromaticities], [1 / 2.2, *icc.SRGB_CHROMATICITIES], atol=1e-3):
        return None
    return icc.create_profile(chromaticities, 1 / gamma, is_grey)


def decode_image(encoded: bytes, max_decode_bytes: int) -> ImageData:
    """Decode the bytes of a PNG file. Raise ValueError if it is damaged, animated or too large."""
    stream, chunks = _parse_chunks(encoded)
    info: dict[Any, Any] = stream.im_info
    text = stream.im_text
    if (stream.im_n_frames or 1) > 1:
        raise ValueError("it is an animation: save its frames as separate files")
    bytes_per_sample = 2 if encoded[24] == 16 else 1
    check_size(*stream.im_size, Image.getmodebands(stream.im_mode) * bytes_per_sample, max_decode_bytes)
    samples = np.atleast_3d(imagecodecs.png_decode(encoded))

    exif = Exif(info.get("exif") or _decode_raw_profile(text, "exif") or _decode_raw_profile(text, "APP1"))
    exif.add_missing_text(Base.Artist, text.get("Author", "").encode())
    exif.add_missing_text(Base.Copyright, text.get("Copyright", "").encode())
    copy_iptc_credits(_decode_raw_profile(text, "iptc"), exif)
    if "aspect" in info:
        is_transposed = exif.get_value(Base.Orientation) in range(5, 9)
        chunks.append((b"pHYs", struct.pack(">IIB", *info["aspect"][:: -1 if is_transposed else 1], 0)))
    packet = text.get(_XMP_KEYWORD.decode(), "").encode() or info.get("xmp") or _decode_raw_profile(text, "xmp")
    profile = _select_profile(info, chunks, is_grey=samples.shape[2] < 3)
    return create_image(samples, exif, packet, profile, info.get("dpi"), PhotoMetadata(png_chunks=chunks))


def _build_chunks(image: ImageData) -> list[PngChunk]:
    """Return the metadata chunks of `image`."""
    chunks: list[PngChunk] = list(image.photo.png_chunks)
    copied_types = {chunk_type for chunk_type, _ in chunks}
    if image.icc and not copied_types & _COLOUR_SPACE_TYPES:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(image.icc)))
    if exif := create_result_exif(image).encode():
        chunks.append((b"eXIf", exif.removeprefix(EXIF_SIGNATURE)))
    if packet := xmp.remove_stale_properties(image.xmp):
        chunks.append((b"iTXt", _XMP_KEYWORD + bytes(5) + packet))  # uncompressed, with no language or translation
    resolution = image.get_resolution("m")
    if resolution and min(resolution) >= 1 and max(resolution) < 2**31 and b"pHYs" not in copied_types:
        chunks.append((b"pHYs", struct.pack(">IIB", *map(round, resolution), 1)))
    return chunks


def write_images(path: Path, image: ImageData) -> float:
    """Write `image` with 8 or 16 bits, and return the clipped fraction."""
    image, samples, clipped_fraction = quantize_photo(image)
    encoded = memoryview(imagecodecs.png_encode(samples))
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_SIZE])
        for chunk_type, data in _build_chunks(image):
            putchunk(file, chunk_type, data)
        file.write(encoded[_HEADER_SIZE:])
    return clipped_fraction
