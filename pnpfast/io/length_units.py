"""Units of pixel sizes, as the file formats spell them."""

from math import inf

MICROMETRES_PER_UNIT = {
    **dict.fromkeys(["pm", "picometer"], 1e-6),
    **dict.fromkeys(["Å", "\\u00C5", "angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["µm", "μm", "\\u00B5m", "um", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["in", "inch", "inches"], 25400.0),
}


def unify_units(sizes: dict[str, tuple[float, str]]) -> tuple[dict[str, float], str]:
    """Return the `pixel_size` and `unit` of an `ImageData`, from the size and unit of each axis.

    The unit is that of X. A size that is not positive and finite, or cannot be converted to that unit, is omitted.
    """
    unit = next((sizes[axis][1] for axis in "XYZ" if axis in sizes), "")
    pixel_size = {}
    for axis, (size, axis_unit) in sizes.items():
        if not 0 < float(size) < inf:
            continue
        if axis_unit == unit:
            pixel_size[axis] = float(size)
        elif axis_unit in MICROMETRES_PER_UNIT and unit in MICROMETRES_PER_UNIT:
            pixel_size[axis] = float(size) * (MICROMETRES_PER_UNIT[axis_unit] / MICROMETRES_PER_UNIT[unit])
    return pixel_size, unit
