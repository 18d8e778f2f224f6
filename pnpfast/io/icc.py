"""ICC profiles for colour spaces that a file states by other means, so that every output format can carry them."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from .chunks import load_pixels
from .image import ImageData

_D65 = (0.3127, 0.3290)
SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
REC2020_CHROMATICITIES = (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)

_CHROMATICITIES = {
    1: SRGB_CHROMATICITIES,
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    **dict.fromkeys([6, 7], (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)),
    9: REC2020_CHROMATICITIES,
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
"""The x and y of white, red, green and blue, by the ColourPrimaries code of ITU-T H.273."""


def _decode_pq(signal: NDArray) -> NDArray:
    power = signal ** (32 / 2523)
    return ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _decode_hlg(signal: NDArray) -> NDArray:
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


_TRANSFER_FUNCTIONS: dict[int, Callable[[NDArray], NDArray]] = {
    **dict.fromkeys([1, 6, 14, 15], lambda v: np.where(v < 0.081, v / 4.5, ((v + 0.099) / 1.099) ** (1 / 0.45))),
    4: lambda v: v**2.2,
    5: lambda v: v**2.8,
    8: lambda v: v,
    13: lambda v: np.where(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4),
    16: _decode_pq,
    18: _decode_hlg,
}
"""Signal to light, both in [0, 1], by the TransferCharacteristics code of ITU-T H.273."""

SRGB_CODE_POINTS = bytes([1, 13, 0, 1])
"""Primaries, transfer function, matrix and full-range flag, as in PNG's cICP chunk."""


def create_profile(chromaticities: Sequence[float], curve: float | NDArray, is_grey: bool = False) -> bytes:
    """Return a profile. `curve` maps signal to light: an exponent, or a table over [0, 1]."""
    options = {"transferfunction": curve.astype(np.float32)} if isinstance(curve, np.ndarray) else {"gamma": curve}
    if is_grey:
        return imagecodecs.cms_profile("gray", whitepoint=chromaticities[:2], **options)
    return imagecodecs.cms_profile("rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], **options)


def _add_cicp_tag(profile: bytes, code_points: bytes) -> bytes:
    """Return `profile` with the cicp tag of ICC 4.4, by which viewers recognise PQ and HLG."""
    entry = struct.Struct(">4sII")  # signature, offset, size
    table_end = 132 + entry.size * int.from_bytes(profile[128:132])
    entries = [(name, offset + entry.size, size) for name, offset, size in entry.iter_unpack(profile[132:table_end])]
    tag = b"cicp\0\0\0\0" + code_points
    entries.append((b"cicp", len(profile) + entry.size, len(tag)))
    table = len(entries).to_bytes(4) + b"".join(entry.pack(*fields) for fields in entries)
    body = profile[4:8] + b"\x04\x40\0\0" + profile[12:128] + table + profile[table_end:] + tag
    return (4 + len(body)).to_bytes(4) + body


def convert_code_points(code_points: bytes, is_grey: bool) -> bytes | None:
    """Return the profile for the contents of a cICP chunk; None for sRGB, which is the default, and unknown codes."""
    primaries, transfer, _, is_full_range = code_points
    if code_points == SRGB_CODE_POINTS or primaries not in _CHROMATICITIES or transfer not in _TRANSFER_FUNCTIONS:
        return None
    signal = np.linspace(0, 1, 1024)
    if not is_full_range:
        signal = ((255 * signal - 16) / 219).clip(0, 1)
    profile = create_profile(_CHROMATICITIES[primaries], _TRANSFER_FUNCTIONS[transfer](signal).clip(0, 1), is_grey)
    return profile if is_grey else _add_cicp_tag(profile, code_points)


def convert_to_rgb_profile(profile: bytes | None) -> bytes | None:
    """Return a profile for R = G = B with the tone curve of a grey `profile`. Any other is returned unchanged."""
    if not profile or profile[16:20] != b"GRAY":
        return profile
    ramp = np.linspace(0, 1, 256, dtype=np.float32)[None]
    linear_grey = create_profile(SRGB_CHROMATICITIES, 1.0, is_grey=True)
    curve = imagecodecs.cms_transform(ramp, profile, linear_grey, colorspace="gray", outcolorspace="gray")
    return create_profile(SRGB_CHROMATICITIES, curve.ravel().clip(0, 1))


def convert_8_bit_linear_to_srgb(image: ImageData) -> ImageData:
    """Return `image` as unclipped sRGB if it would be stored as 8 linear bits, which posterise shadows; else as is."""
    if not (image.is_linear and image.icc and image.sample_dtype == np.uint8):
        return image
    white = image.get_white_level() or 1.0
    is_grey = image.get_length("C") == 1
    space = "gray" if is_grey else "rgb"
    profile = imagecodecs.cms_profile("sgray" if is_grey else "srgb")
    light = np.ascontiguousarray(load_pixels(image.pixels), np.float32) / np.float32(white)
    signal = imagecodecs.cms_transform(light, image.icc, profile, colorspace=space, outcolorspace=space, planar=False)
    return replace(image, pixels=signal.reshape(light.shape) * np.float32(white), icc=profile, is_linear=False)
