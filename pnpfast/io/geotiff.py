"""GeoTIFF and GDAL tags: georeferencing, band scaling and the no-data value."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from tifffile import DATATYPE

from .image import ImageData

PIXEL_SCALE = 33550
TIEPOINTS = 33922
TRANSFORMATION = 34264
KEY_DIRECTORY = 34735
DOUBLE_PARAMETERS = 34736
ASCII_PARAMETERS = 34737
GDAL_METADATA = 42112
GDAL_NODATA = 42113
RPC_COEFFICIENTS = 50844

_NUMERIC_TAGS = (PIXEL_SCALE, TIEPOINTS, TRANSFORMATION, KEY_DIRECTORY, DOUBLE_PARAMETERS, RPC_COEFFICIENTS)
_RASTER_TYPE_KEY = 1025
_PIXEL_IS_POINT = 2


def read_georeferencing(page: Any) -> dict[int, Any]:
    """Return the values of the GeoTIFF and RPC tags of `page`, by tag code."""
    tags: dict[int, Any] = {code: np.ravel(page.tags[code].value) for code in _NUMERIC_TAGS if code in page.tags}
    if ASCII_PARAMETERS in page.tags:
        tags[ASCII_PARAMETERS] = page.tags[ASCII_PARAMETERS].astuple()[3]  # verbatim: keys hold byte offsets into it
    return tags


def read_nodata(page: Any) -> float | None:
    """Return the GDAL no-data value of `page`, or None."""
    text = page.tags.valueof(GDAL_NODATA)
    return float(text.replace(",", ".")) if text else None


def read_band_metadata(page: Any) -> tuple[tuple[NDArray, NDArray] | None, str | None]:
    """Return the scale and offset of each band, if any, and the GDAL metadata less those and the statistics."""
    if not (xml := page.tags.valueof(GDAL_METADATA)):
        return None, None
    root = ElementTree.fromstring(xml)
    terms = {"scale": np.ones(page.samplesperpixel), "offset": np.zeros(page.samplesperpixel)}
    for item in list(root):
        role = item.get("role", "")
        if role in terms:
            terms[role][int(item.get("sample", 0))] = float(item.text or "")
        if role in terms or item.get("name", "").startswith("STATISTICS_"):
            root.remove(item)
    is_scaled = (terms["scale"] != 1).any() or terms["offset"].any()
    remainder = ElementTree.tostring(root, encoding="unicode") if len(root) else None
    return (terms["scale"], terms["offset"]) if is_scaled else None, remainder


def _regrid_tags(tags: dict[int, Any], factor: int, origin: tuple[int, int]) -> dict[int, Any]:
    """Return `tags` for an image that starts at the (row, column) `origin` and is `factor` times as fine."""
    keys = np.reshape(tags.get(KEY_DIRECTORY, ()), (-1, 4))[1:]
    is_point = any(key == _RASTER_TYPE_KEY and value == _PIXEL_IS_POINT for key, _, _, value in keys)
    # Input raster coordinates are start + output coordinates / factor, in (column, row) order.
    corner_start = np.array(origin[::-1], float)
    centre_start = corner_start + (1 / factor - 1) / 2
    start = centre_start if is_point else corner_start
    tags = dict(tags)
    if TIEPOINTS in tags:
        points = np.array(tags[TIEPOINTS], float).reshape(-1, 6)
        if PIXEL_SCALE in tags and len(points) == 1:  # many readers assume that a single tiepoint is at (0, 0)
            points[:, 3:5] += (start + points[:, :2] * (1 / factor - 1)) * tags[PIXEL_SCALE][:2] * (1, -1)
        else:
            points[:, :2] = (points[:, :2] - start) * factor
        tags[TIEPOINTS] = points.ravel()
    if PIXEL_SCALE in tags:
        tags[PIXEL_SCALE] = np.r_[tags[PIXEL_SCALE][:2] / factor, tags[PIXEL_SCALE][2:]]
    if TRANSFORMATION in tags:
        to_input = np.diag([1 / factor, 1 / factor, 1, 1])
        to_input[:2, 3] = start
        tags[TRANSFORMATION] = (tags[TRANSFORMATION].reshape(4, 4) @ to_input).ravel()
    if RPC_COEFFICIENTS in tags:
        coefficients = np.array(tags[RPC_COEFFICIENTS], float)
        coefficients[2:4] = (coefficients[2:4] - centre_start[::-1]) * factor  # LINE_OFF, SAMP_OFF
        coefficients[7:9] *= factor  # LINE_SCALE, SAMP_SCALE
        tags[RPC_COEFFICIENTS] = coefficients
    return tags


def build_tags(image: ImageData, nodata: float | None) -> list[tuple[Any, ...]]:
    """Return `extratags` for `TiffWriter.write`, on the grid of `image`. `nodata` is the value that is written."""
    tags = _regrid_tags(image.tiff.georeferencing, image.factor, image.origin)
    if xml := image.tiff.gdal_xml:
        tags[GDAL_METADATA] = xml.encode()
    if nodata is not None:
        tags[GDAL_NODATA] = str(nodata).encode()
    return [_build_tag(code, value) for code, value in tags.items()]


def _build_tag(code: int, value: Any) -> tuple[Any, ...]:
    if isinstance(value, bytes):
        return code, DATATYPE.ASCII, 0, value, True
    field_type = DATATYPE.SHORT if code == KEY_DIRECTORY else DATATYPE.DOUBLE
    return code, field_type, len(value), value.tolist(), True
