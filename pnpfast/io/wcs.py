"""Correction of the coordinates in a FITS header when its image is cropped or enlarged."""

import re
from collections.abc import Collection, Iterable
from typing import Any

_PIXEL_SIZE = r"[XY]PIXSZ|[XY]PIXELSZ|PIXSIZE[12]?|PIXSCAL[E12]|PIXELSCL|SECPIX[12]?|SCALE|IDCSCALE"
_UNSCALABLE = r"(CPDIS|CQDIS|D2IMDIS)\d[A-Z]?|AMDX1"
_SECTIONS = r"(DATA|TRIM|BIAS)SEC"


def _get_scale_exponent(key: str) -> int:
    """Return n such that enlarging by `factor` multiplies the value of the card `key` by factor ** n."""
    if re.fullmatch(rf"CDELT[12][A-Z]?|CD\d_[12][A-Z]?|PC[3-9]_[12][A-Z]?|{_PIXEL_SIZE}", key):
        return -1
    if re.fullmatch(r"PC[12]_[3-9][A-Z]?|LTM[12]_[12]|[AB]_DMAX", key):
        return 1
    if re.fullmatch(r"PIXAR_(SR|A2)", key):
        return -2
    sip = re.fullmatch(r"[AB]P?_(\d+)_(\d+)", key)
    return 1 - int(sip[1]) - int(sip[2]) if sip else 0


def check_distortion(keys: Iterable[str]) -> None:
    """Raise ValueError if the header `keys` describe a distortion that `regrid_header` cannot correct."""
    if found := [key for key in keys if re.fullmatch(_UNSCALABLE, key)]:
        raise ValueError(f"its WCS has a distortion ({found[0]}) that cannot follow a new grid: reproject it first")


def add_default_cards(header: Any, inherited: Collection[str]) -> None:
    """Add the grid-dependent cards that the standard implies, unless their keys are among the `inherited` ones."""
    keys, defaults = [*header, *inherited], {}
    for key in keys:
        if axis := re.fullmatch(r"(?:CTYPE|CRVAL|CRPIX)([12])([A-Z]?)", key):
            defaults[f"CRPIX{axis[1]}{axis[2]}"] = 0.0
            if not any(re.fullmatch(rf"CD\d_\d{axis[2]}", other) for other in keys):
                defaults[f"CDELT{axis[1]}{axis[2]}"] = 1.0
        elif axis := re.fullmatch(r"LT(?:V|M\d_)([12])", key):
            defaults |= {f"LTV{axis[1]}": 0.0, f"LTM{axis[1]}_{axis[1]}": 1.0}
    header.update({key: value for key, value in defaults.items() if key not in keys})


def regrid_header(header: Any, factor: int, origin: tuple[int, int]) -> None:
    """Correct `header` for an image that starts at `origin` (row, column) and is `factor` times as fine."""
    check_distortion(header)
    for key in [key for key in header if re.fullmatch(_SECTIONS, key)]:
        header.remove(key)
    for key in dict.fromkeys(header):
        if not isinstance(header[key], int | float):
            continue
        if axis := re.fullmatch(r"(?:CRPIX|LTV)([12])[A-Z]?", key):
            header[key] = (header[key] - origin[-int(axis[1])] - 0.5) * factor + 0.5
        elif exponent := _get_scale_exponent(key):
            header[key] *= float(factor) ** exponent
