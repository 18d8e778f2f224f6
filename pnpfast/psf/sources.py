"""PSFs from the beads or stars of an image: one that the user picks, or the average of all that are suitable."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .detection import Source, estimate_deviation, find_sources, measure_fwhm, subtract_sky
from .kernels import normalize_psf
from .measured import get_border_values

MIN_RADIUS = 3
RADII_IN_FWHM = {2: (5, 4, 3, 2), 3: (8, 6, 4, 3, 2)}
"""The half widths that are tried, for a plane and for a volume."""

MIN_RELATIVE_HEIGHT = 0.05
"""A source that is this fraction of another's height disturbs it. A fainter one is negligible beside it."""

MAX_RELATIVE_WIDTH = 1.3
"""A source that is wider than this, relative to the lower quartile of the widths, is resolved."""

MAX_BACKGROUND_ERROR = 0.01
"""The default radius is limited so that the error of the background level is at most this fraction of the flux."""

MAX_AVERAGED_COUNT = 200
MIN_SHAPE_TOLERANCE = 0.08
"""A source is kept if its core differs from the median core by less than this fraction of that one's norm."""


class SourceAverage(NamedTuple):
    psf: NDArray
    fwhm: NDArray  # in pixels along each axis
    positions: NDArray  # (count, axes): of the sources that were averaged
    rejected_counts: Counter[str]  # by reason


def _read_radii(radius: int | Sequence[int], axis_count: int) -> NDArray:
    if np.shape(radius) not in ((), (axis_count,)) or not np.min(radius) >= MIN_RADIUS:
        raise ValueError(f"radius must be {MIN_RADIUS} or more, as one number or {axis_count}, not {radius}")
    return np.broadcast_to(radius, axis_count).astype(int)


def _fits_frame(shape: tuple[int, ...], centre: NDArray, radii: NDArray | int) -> bool:
    return bool((centre >= radii).all() and (centre + radii < shape).all())


def _get_window(centre: NDArray, radii: NDArray | int) -> tuple[slice, ...]:
    return tuple(map(slice, np.maximum(centre - radii, 0), centre + radii + 1))


def _has_plateau(core: NDArray) -> bool:
    """Whether more pixels equal the maximum than the symmetry of an unsaturated source allows."""
    return bool((core == core.max()).sum() > 2**core.ndim)


def _centre_source(source: NDArray) -> NDArray:
    """Shift the centre of mass of the peak at the central pixel onto that pixel."""
    centre = np.array(source.shape) // 2
    peak = (source - source[_get_window(centre, 2)].max() / 4).clip(0)
    labels, _ = ndimage.label(peak)
    offset = ndimage.center_of_mass(peak, labels, labels[tuple(centre)]) - centre
    return ndimage.shift(source, -offset, mode="nearest")


def picked(image: Any, position: Sequence[float], radius: int | Sequence[int] = 12) -> NDArray:
    """Return the star or bead near `position` as a PSF: less its background, and centred to a fraction of a pixel.

    Args:
        image: A grey 2-D or 3-D image.
        position: (y, x) or (z, y, x), within three pixels of the source.
        radius: The PSF's half width in pixels, 3 or more: one number, or one per axis.

    Raises:
        ValueError: If the source is faint, saturated, near the image's edge, or has a brighter neighbour.

    Example:
        >>> star = np.pad(pnpfast.psf.gaussian(1.5), 20)
        >>> pnpfast.psf.picked(star, (26, 27), radius=8).shape
        (17, 17)
    """
    if len(position) != np.ndim(image) or np.ndim(image) not in (2, 3):
        raise ValueError(f"a grey image of shape {np.shape(image)} needs (y, x) or (z, y, x), not {tuple(position)}")
    radii = _read_radii(radius, len(position))

    def crop_image(centre: NDArray, half_widths: NDArray | int) -> NDArray:
        if not _fits_frame(np.shape(image), centre, half_widths):
            raise ValueError(f"the source is outside the image, or within {radius} pixels of its edge")
        return np.array(image[_get_window(centre, half_widths)], float)

    centre = np.round(position).astype(int)
    search_area = ndimage.gaussian_filter(crop_image(centre, 3), 1, mode="nearest")
    source = crop_image(centre + np.unravel_index(np.argmax(search_area), search_area.shape) - 3, radii)
    border = get_border_values(source)
    source -= np.median(border)
    core = source[_get_window(radii, 2)]
    if not (np.isfinite(source).all() and core.max() > 10 * np.median(abs(border - np.median(border)))):
        raise ValueError("there is no bright, whole star or bead at that position")
    if core.max() < source.max() or _has_plateau(core):
        raise ValueError("the source is saturated, or has a brighter neighbour: pick another")
    return normalize_psf(_centre_source(source))


def _find_saturation_level(image: NDArray, sources: list[Source]) -> float:
    """The maximum of the integer type or of a flat-topped source, or else infinity."""
    cores = [image[_get_window(source.position, 2)] for source in sources]
    levels = [float(core.max()) for core in cores if _has_plateau(core) and core.max() == np.nanmax(image)]
    return min([*levels, np.iinfo(image.dtype).max if image.dtype.kind in "iu" else np.inf])


def _find_isolated_sources(
    signal: NDArray, candidates: list[Source], sources: list[Source], fwhm: NDArray, radii: NDArray
) -> tuple[list[Source], Counter[str]]:
    """The `candidates` whose window of `radii` is measured and free of other `sources`, and the others' counts."""
    positions = np.array([source.position for source in sources])
    heights = np.array([source.height for source in sources])
    isolated, rejected_counts = [], Counter[str]()
    for source in candidates:
        position = source.position
        is_near = (abs(positions - position) <= radii + fwhm).all(1)
        if not _fits_frame(signal.shape, position, radii):
            rejected_counts["at the frame"] += 1
        elif (is_near & (heights > MIN_RELATIVE_HEIGHT * source.height)).sum() > 1:
            rejected_counts["with a neighbour"] += 1
        elif np.isnan(signal[_get_window(position, radii)]).any():
            rejected_counts["with missing pixels"] += 1
        else:
            isolated.append(source)
    return isolated, rejected_counts


def _list_default_radii(signal: NDArray, candidates: list[Source], fwhm: NDArray, noise: float) -> list[NDArray]:
    """From large to small. In a volume, the axial radius is limited to what most sources leave to the frame."""
    shape = signal.shape
    choices = [multiple * fwhm for multiple in RADII_IN_FWHM[len(shape)]]
    if len(shape) == 3:
        distances = [min(source.position[0], shape[0] - 1 - source.position[0]) for source in candidates]
        max_depth = max(np.quantile(distances, 0.25, method="lower"), fwhm[0])
        choices = [np.minimum(radii, [max_depth, np.inf, np.inf]) for radii in choices]
    *larger, smallest = (np.ceil(radii).clip(MIN_RADIUS).astype(int) for radii in choices)
    fluxes = [np.nansum(signal[_get_window(source.position, smallest)]) for source in candidates]
    max_error = MAX_BACKGROUND_ERROR * np.mean(fluxes) * np.sqrt(len(fluxes))

    def compute_flux_error(radii: NDArray) -> float:
        sides = 2 * radii + 1
        border_count = 2 * sides[-2:].sum() * sides[:-2].prod()
        return noise * sides.prod() / np.sqrt(border_count)

    return [*(radii for radii in larger if compute_flux_error(radii) <= max_error), smallest]


def _subtract_border_level(window: NDArray) -> NDArray:
    """The level is a trimmed mean, since the median of integer counts is biased by up to half a count."""
    border = get_border_values(window)
    deviations = abs(border - np.median(border))
    return window - border[deviations <= 3 * np.quantile(deviations, 0.8)].mean()


def _find_typical_shapes(cutouts: NDArray, fwhm: NDArray, noise: float) -> NDArray:
    """Which of the centred `cutouts` resemble their median. Close pairs do not."""
    window = _get_window(np.array(cutouts.shape[1:]) // 2, np.ceil(1.5 * fwhm).astype(int))
    cores = cutouts[(slice(None), *window)].reshape(len(cutouts), -1)
    norms = np.linalg.norm(cores, axis=1)
    cores = cores / norms[:, None]
    squared_errors = ((cores - np.median(cores, 0)) ** 2).sum(1) - cores.shape[1] * (noise / norms) ** 2
    errors = np.sqrt(squared_errors.clip(0))
    return errors <= np.maximum(max(MIN_SHAPE_TOLERANCE, 2.5 * np.median(errors)), 5 * noise / norms)


def describe_rejections(rejected_counts: Counter[str]) -> str:
    """Return text such as "2 saturated, 1 at the frame"."""
    return ", ".join(f"{count} {reason}" for reason, count in (+rejected_counts).most_common())


def compute_source_average(image: Any, radius: int | Sequence[int] | None = None) -> SourceAverage:
    """Return the PSF of `average_sources`, with its width and the sources that it was made from."""
    image = np.asarray(image)
    if image.ndim not in (2, 3) or min(image.shape) <= 2 * MIN_RADIUS:
        raise ValueError(f"image must be grey, 2-D or 3-D, with sides over {2 * MIN_RADIUS}, not {image.shape}")
    signal = subtract_sky(image)
    sources = [source for source in find_sources(signal) if np.isfinite(source.fwhm).all()]
    if not sources:
        raise ValueError("the image has no bead or star that is clearly above the noise")
    saturation = _find_saturation_level(image, sources)
    candidates = [source for source in sources if not (image[_get_window(source.position, 2)] >= saturation).any()]
    if not candidates:
        raise ValueError(f"all {len(sources)} beads or stars are saturated, at {saturation:g}")
    rejected_counts = Counter({"saturated": len(sources) - len(candidates)})
    candidates = [source for source in candidates if source.height > MIN_RELATIVE_HEIGHT * candidates[0].height]
    widths = np.array([source.fwhm[-2:].mean() for source in candidates])
    is_point = widths <= MAX_RELATIVE_WIDTH * np.quantile(widths, 0.25, method="lower")
    rejected_counts["too wide"] = int((~is_point).sum())
    candidates = list(compress(candidates, is_point))
    fwhm = np.median([source.fwhm for source in candidates], 0)

    noise = estimate_deviation(np.nan_to_num(np.diff(signal))) / np.sqrt(2)
    if radius is None:
        choices = _list_default_radii(signal, candidates, fwhm, noise)
    else:
        choices = [_read_radii(radius, image.ndim)]
    selections = [(radii, *_find_isolated_sources(signal, candidates, sources, fwhm, radii)) for radii in choices]
    max_count = max(len(isolated) for _, isolated, _ in selections)
    radii, isolated, counts = next(selection for selection in selections if 2 * len(selection[1]) >= max_count)
    rejected_counts += counts
    if not isolated:
        raise ValueError(f"no bead or star is usable: {describe_rejections(rejected_counts)}")

    positions = np.array([source.position for source in isolated[:MAX_AVERAGED_COUNT]])
    windows = [signal[_get_window(position, radii)].astype(float) for position in positions]
    cutouts = np.array([_centre_source(_subtract_border_level(window)) for window in windows])
    is_typical = _find_typical_shapes(cutouts, fwhm, noise)
    rejected_counts["of another shape"] = int((~is_typical).sum())
    psf = normalize_psf(cutouts[is_typical].sum(0))
    return SourceAverage(psf, measure_fwhm(psf, radii), positions[is_typical], +rejected_counts)


def average_sources(image: Any, radius: int | Sequence[int] | None = None) -> NDArray:
    """Return the average of the beads or stars in `image` as a PSF, each centred to a fraction of a pixel.

    Sources are rejected if they are saturated, at the frame, close to another, wider than the rest or of an unusual
    shape. The brightest 200 of the others are used.

    Args:
        image: A grey 2-D or 3-D image. NaN is unmeasured.
        radius: The PSF's half width in pixels, 3 or more: one number, or one per axis. By default it is up to 5 times
            the FWHM, or 8 times in a volume, and less if that would reject most sources or the wings are
            lost in noise.

    Raises:
        ValueError: If no source is usable.

    Example:
        >>> stars = np.tile(np.pad(pnpfast.psf.gaussian(1.5), 10), (2, 3))
        >>> pnpfast.psf.average_sources(stars, radius=8).shape
        (17, 17)
    """
    return compute_source_average(image, radius).psf
