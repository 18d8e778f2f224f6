"""ImageJ's TIFF metadata: spatial calibration, value calibration and display settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from .image import ImageData
from .length_units import MICROMETRES_PER_UNIT

_COPIED_KEYS = (
    *("mode", "finterval", "fps", "tunit", "vunit", "xorigin", "yorigin", "zorigin", "inverty"),
    *("Info", "Labels", "LUTs", "Ranges"),
)

_OPTICAL_DENSITY = 21
_CURVES: dict[int, Callable[..., NDArray]] = {
    **dict.fromkeys(range(4), lambda x, *coefficients: polyval(x, coefficients)),
    4: lambda x, a, b, *_: a * np.exp(b * x),
    5: lambda x, a, b, *_: a * x**b,
    6: lambda x, a, b, *_: np.where(x > 0, a * np.log(b * x), -1000 * a),
    7: lambda x, a, b, c, d, *_: d + (a - d) / (1 + (x / c) ** b),
    8: lambda x, a, b, c, d, *_: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),
    9: lambda x, a, b, c, *_: np.where(x > c, a + b * np.log(x - c), np.nan),
    10: lambda x, a, b, c, d, *_: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0),
    11: lambda x, a, b, c, *_: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d, *_: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2)),
    13: lambda x, a, b, c, *_: a * (1 - np.exp(-b * x)) + c,
}
"""The calibration function for each value of `cf`, as `ij.measure.CurveFitter` numbers them."""


def build_calibration_table(metadata: dict[str, Any], dtype: np.dtype, is_inverted: bool) -> NDArray | None:
    """Return the calibrated value of each stored value, or None if the values are not calibrated.

    `is_inverted` is whether zero is displayed as white.
    """
    function = metadata.get("cf")
    if dtype.name not in ("uint8", "uint16"):
        return None
    stored = np.arange(np.iinfo(dtype).max + 1, dtype=np.float64)
    coefficients = [float(metadata[key]) for index in range(10) if (key := f"c{index}") in metadata]
    if function == _OPTICAL_DENSITY and dtype == np.uint8:
        table = np.log10(255 / (255 - stored if is_inverted else stored).clip(0.5))
    elif function in _CURVES and coefficients:
        with np.errstate(all="ignore"):
            table = _CURVES[function](stored, *coefficients)
    else:
        return None
    return (table.clip(0) if metadata.get("zeroclip") else table).astype(np.float32)


def count_planes(metadata: dict[str, Any], samples_per_pixel: int) -> int:
    """Return the number of TIFF pages that `metadata` declares."""
    channel_count = metadata.get("channels", 1)
    plane_count = metadata.get("slices", 1) * metadata.get("frames", 1)
    if channel_count == plane_count == 1:
        return metadata.get("images", 1)
    return plane_count if channel_count == samples_per_pixel else plane_count * channel_count


def read_metadata(
    metadata: dict[str, Any], sizes: dict[str, float], unit: str, has_slices: bool
) -> tuple[dict[str, tuple[float, str]], dict[str, Any]]:
    """Return the size and unit of a pixel along each axis, and the entries that a result inherits.

    `sizes` and `unit` are from the TIFF resolution tags. `has_slices` is whether the file labels an axis as Z.
    """
    unit = metadata.get("unit", unit)
    if "spacing" in metadata or (has_slices and "unit" in metadata):  # ImageJ omits a spacing of 1
        sizes = sizes | {"Z": abs(metadata.get("spacing", 1))}
    calibrated_sizes = {axis: (size, metadata.get(f"{axis.lower()}unit", unit)) for axis, size in sizes.items()}
    return calibrated_sizes, {key: metadata[key] for key in _COPIED_KEYS if key in metadata}


def build_metadata(image: ImageData, is_rescaled: bool) -> dict[str, Any]:
    """Return the `metadata` argument of `TiffWriter.write`, less the axes. `is_rescaled` invalidates display ranges."""
    metadata = dict(image.tiff.imagej or {})
    if metadata.pop("inverty", False):
        metadata["inverty"] = "true"  # ImageJ compares case-sensitively
    if is_rescaled:
        metadata.pop("Ranges", None)
    for key, start in zip(("yorigin", "xorigin"), image.origin, strict=True):  # in pixels, from the image's edge
        if key in metadata:
            metadata[key] = (metadata[key] - start) * image.factor
    if image.unit:
        metadata["unit"] = "um" if MICROMETRES_PER_UNIT.get(image.unit) == 1 else image.unit
    if "Z" in image.pixel_size:
        metadata["spacing"] = image.pixel_size["Z"]
    elif image.unit and "Z" in image.file_axes:
        metadata["zunit"] = "pixel"  # without it, the spacing would default to 1 `unit`
    return metadata
