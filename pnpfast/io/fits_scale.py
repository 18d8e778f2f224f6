"""The pixel size in a FITS header: an angle on the sky, or a length."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import hypot, inf
from typing import Any

from .image import ImageData
from .length_units import MICROMETRES_PER_UNIT, unify_units

_CELESTIAL_TYPE = re.compile(r"(RA|DEC|.{1,2}(LON|LAT|LN|LT))($|-)")
_ARCSECONDS_PER_UNIT = {"deg": 3600, "degree": 3600, "degrees": 3600, "arcmin": 60, "arcsec": 1, "mas": 1e-3}
_PIXEL_SCALE_KEYS = ("PIXELSCL", "PIXSCALE", "PIXSCAL1", "SECPIX", "SECPIX1")
"""Each is in arcseconds per pixel."""

_OVERSAMPLING_KEYS = ("DET_SAMP", "OVERSAMP")


def _find_positive_number(cards: Mapping[str, Any], keys: tuple[str, ...]) -> float | None:
    values = (cards.get(key) for key in keys)
    return next((float(value) for value in values if isinstance(value, int | float) and 0 < value < inf), None)


def _compute_wcs_step(cards: Mapping[str, Any], axis: int) -> float:
    """Return the length of a pixel along `axis`, 1 or 2, in the WCS's unit, or 0 if no card states it."""

    def get_number(key: str, default: float) -> float:
        return value if isinstance(value := cards.get(key), int | float) else default

    if step := hypot(*(get_number(f"CD{row}_{axis}", 0) for row in (1, 2))):
        return step
    step = hypot(*(get_number(f"CDELT{row}", 1) * get_number(f"PC{row}_{axis}", row == axis) for row in (1, 2)))
    return step if step != 1 or f"CDELT{axis}" in cards else 0


def _read_angular_size(cards: Mapping[str, Any]) -> dict[str, float]:
    """The WCS takes precedence, since resampling software leaves the other cards unchanged."""
    is_celestial = all(_CELESTIAL_TYPE.match(str(cards.get(f"CTYPE{axis}"))) for axis in (1, 2))
    unit = str(cards.get("CUNIT1") or ("deg" if is_celestial else "")).lower()
    steps = {name: _compute_wcs_step(cards, axis) for axis, name in enumerate("XY", 1)}
    sizes = {name: step * _ARCSECONDS_PER_UNIT.get(unit, 0) for name, step in steps.items()}
    if all(0 < size < 3600 for size in sizes.values()):  # one degree is the placeholder of an unsolved image
        return sizes
    size = _find_positive_number(cards, _PIXEL_SCALE_KEYS)
    return dict.fromkeys("XY", size) if size else {}


def read_scale(image: ImageData, cards: Mapping[str, Any]) -> ImageData:
    """Return `image` with the pixel size and the oversampling that the header `cards` state."""
    lengths = {
        name: (abs(step), unit)
        for axis, name in enumerate("XYZ", 1)
        if (unit := cards.get(f"CUNIT{axis}", "")) in MICROMETRES_PER_UNIT
        and isinstance(step := cards.get(f"CDELT{axis}"), int | float)
    }
    pixel_size, unit = unify_units(lengths if {"X", "Y"} <= lengths.keys() else {})  # else it is a wavelength
    return replace(
        image,
        pixel_size=pixel_size,
        unit=unit,
        angular_pixel_size=_read_angular_size(cards),
        oversampling=_find_positive_number(cards, _OVERSAMPLING_KEYS),
    )


def add_scale_cards(header: Any, image: ImageData) -> None:
    """State the pixel size of `image` in the `header` of a new HDU."""
    angles = image.angular_pixel_size
    sizes, unit = (angles, "arcsec") if angles else (image.get_calibrated_pixel_size(), "um")
    for axis, name in enumerate("XYZ" if image.axes.endswith("ZYX") else "XY", 1):
        if name in sizes:
            header.update({f"CDELT{axis}": sizes[name], f"CUNIT{axis}": unit})
