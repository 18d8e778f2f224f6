"""Builders of small photo files. They share no code with the product."""

import struct
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms

XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:tiff="urn:t" xmlns:exif="urn:e"{}>'
    "<dc:creator><rdf:Seq><rdf:li>Zoë Müller</rdf:li></rdf:Seq></dc:creator>{}</rdf:Description></rdf:RDF></x:xmpmeta>"
)
XMP = XMP_TEMPLATE.format("", "").encode()
COPYRIGHT = "© 2026 Zoë Müller 写真".encode()
XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])


def create_noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape).astype(dtype)


def encode_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def save_png(path, samples, leading=(), trailing=()):
    """Write `samples` with the chunks `leading` before the image data and `trailing` after it."""
    encoded = bytes(imagecodecs.png_encode(samples))
    before, after = (b"".join(encode_chunk(*chunk) for chunk in chunks) for chunks in (leading, trailing))
    path.write_bytes(encoded[:33] + before + encoded[33:-12] + after + encoded[-12:])


def save_dng(path, camera_rgb, neutral=(1, 1, 1), extra_tags=()):
    """Write the RGGB mosaic of `camera_rgb` in [0, 1], for a camera with sRGB primaries and levels of 256 to 4095."""
    rows, columns = np.indices(camera_rgb.shape[:2])
    mosaic = 256 + (4095 - 256) * camera_rgb[rows, columns, rows % 2 + columns % 2] * np.take(
        neutral, rows % 2 + columns % 2
    )

    def to_rationals(values):
        return [part for value in np.ravel(values) for part in (round(value * 10000), 10000)]

    tags = [
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, (0, 1, 1, 2)),  # CFAPattern
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "Test camera"),  # UniqueCameraModel
        (50714, "H", 1, 256),  # BlackLevel
        (50717, "H", 1, 4095),  # WhiteLevel
        (50721, "2i", 9, to_rationals(np.array(neutral)[:, None] * XYZ_TO_SRGB)),  # ColorMatrix1
        (50728, "2I", 3, to_rationals(neutral)),  # AsShotNeutral
        (50778, "H", 1, 21),  # CalibrationIlluminant1: D65
    ]
    tifffile.imwrite(
        path, mosaic.round().astype(np.uint16), photometric="cfa", metadata=None, extratags=[*tags, *extra_tags]
    )


def convert_to_srgb(colour, profile):
    """Return the 8-bit sRGB value that a colour-managed viewer shows for the 8-bit `colour`."""
    image = Image.new("RGB", (1, 1), colour)
    return ImageCms.profileToProfile(image, BytesIO(profile), ImageCms.createProfile("sRGB")).getpixel((0, 0))
