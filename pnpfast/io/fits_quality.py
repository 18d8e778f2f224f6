"""The data-quality, error and weight extensions of a FITS image."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .image import ImageData

_FLAG_NAMES = ("DQ", "BPM")
_VARIANCE_EXPONENTS = {
    **dict.fromkeys(["ERR", "ERROR", "ERRORS", "SIGMA", "RMS", "UNCERT"], 2),
    **dict.fromkeys(["VAR", "VARIANCE", "STAT"], 1),
    **dict.fromkeys(["IVAR", "INVVAR", "WHT", "WEIGHT", "WEIGHTS", "WTMAP"], -1),
}
"""By EXTNAME, the power of an extension's values that is proportional to the variance."""

_UNCERTAINTY_TYPE_EXPONENTS = {"VarianceUncertainty": 1, "InverseVariance": -1}
"""The same by UTYPE, with which Astropy's `CCDData` describes its UNCERT extension."""

ERROR_NAMES = "|".join([*_VARIANCE_EXPONENTS, "NOISE", r"UNCERT\w*"])
"""A regular expression for the words that name an error or weight extension."""

STALE_KEYWORD = "PNPSTALE"
"""Marks an error extension that describes the input of a restored image."""

MAX_FLAGGED_FRACTION = 0.5
"""An extension that flags more pixels has another convention, such as 1 for a good pixel."""

MAX_WEIGHT = 10
_DO_NOT_USE_BIT = 1


class Extension(NamedTuple):
    header: Any
    values: NDArray

    @property
    def name(self) -> str:
        return str(self.header["EXTNAME"]).upper()


def is_quality_extension(name: str) -> bool:
    """Return whether `apply_extensions` uses an extension with the EXTNAME `name`."""
    return name.upper() in (*_FLAG_NAMES, *_VARIANCE_EXPONENTS)


def _find_flagged_pixels(extension: Extension, science_header: Any, primary_header: Any) -> NDArray:
    """Hubble lists its serious flags in SDQFLAGS, and Webb has one such bit. Otherwise every flag is serious."""
    default_bits = _DO_NOT_USE_BIT if primary_header.get("TELESCOP") == "JWST" else -1
    serious_bits = science_header.get("SDQFLAGS")
    flags = np.nan_to_num(extension.values).astype(np.int64)
    is_flagged = (flags & (serious_bits if isinstance(serious_bits, int) else default_bits)) != 0
    return is_flagged & (is_flagged.mean() <= MAX_FLAGGED_FRACTION)


def _compute_variance(extension: Extension) -> NDArray:
    """Return values that are proportional to the variance: not finite where a pixel is unmeasured."""
    exponent = _UNCERTAINTY_TYPE_EXPONENTS.get(extension.header.get("UTYPE"), _VARIANCE_EXPONENTS[extension.name])
    with np.errstate(divide="ignore", over="ignore"):
        return extension.values.astype(np.float64).clip(0) ** exponent


def _compute_weights(pixels: NDArray, variance: NDArray, is_valid: NDArray) -> NDArray:
    """Return the inverse of `variance`, relative to its linear rise with `pixels`.

    The photon-noise model accounts for that rise itself. Pixels outside `is_valid` get a weight of 1.
    """
    deviations = pixels[is_valid] - np.median(pixels[is_valid].astype(float))
    heights = deviations.clip(0)
    variances = variance[is_valid]
    base = np.median(variances)
    is_bright = heights > min(10 * np.median(abs(deviations)), np.quantile(heights, 0.99))
    slopes = (variances[is_bright] - base) / heights[is_bright]
    slope = max(np.quantile(slopes, 0.25), 0) if slopes.size else 0  # the upper ones may be in a noisier region
    weights = np.ones(pixels.shape, np.float32)
    weights[is_valid] = ((base + slope * heights) / variances).clip(max=MAX_WEIGHT)
    return weights


def apply_extensions(image: ImageData, extensions: list[Extension], primary_header: Any) -> ImageData:
    """Return `image` with NaN for the pixels that `extensions` mark as bad, and the first error plane's weights."""
    if not extensions or image.fits is None:
        return image
    pixels, weights = image.pixels, None
    is_bad = np.zeros(pixels.shape, bool)
    for extension in extensions:
        if extension.name in _FLAG_NAMES:
            is_bad |= _find_flagged_pixels(extension, image.fits.header, primary_header).reshape(pixels.shape)
            continue
        if extension.header.get(STALE_KEYWORD):
            continue
        variance = _compute_variance(extension).reshape(pixels.shape)
        is_valid = np.isfinite(variance) & (variance > 0) & np.isfinite(pixels)
        if is_valid.any():  # an extension of zeros is a placeholder
            is_bad |= ~np.isfinite(variance)
            weights = _compute_weights(pixels, variance, is_valid) if weights is None else weights
    if is_bad.any():
        masked = np.where(is_bad, np.float32(np.nan), pixels).astype(np.promote_types(pixels.dtype, np.float32))
        image = replace(image, pixels=masked, stored_dtype=image.sample_dtype)
    return replace(image, weights=weights)


def mark_error_extension(hdu: Any) -> None:
    """If `hdu` has errors or weights, state in its header that they do not describe the restored image."""
    if re.search(rf"(^|[^A-Z])({ERROR_NAMES})($|[^A-Z])", hdu.name.upper()) and STALE_KEYWORD not in hdu.header:
        hdu.header[STALE_KEYWORD] = (True, "describes the input, not the restored image")
        hdu.header.add_history(f"The {hdu.name} of the input to pnpfast: it does not describe the restored image")
