"""Detection of the beads or stars in a 2-D or 3-D image."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

BACKGROUND_BLOCK_SIDE = 64
DETECTION_SIGNIFICANCE = 8
"""A source exceeds the background by this many standard deviations of the smoothed image."""

MAX_SOURCE_COUNT = 1000
MIN_FWHM = 1.2
"""In pixels. A narrower peak is a hot pixel or a cosmic ray."""


class Source(NamedTuple):
    position: NDArray  # the index of its peak
    height: float  # above the background, after smoothing
    fwhm: NDArray  # in pixels along each axis


def estimate_deviation(values: NDArray) -> float:
    """Return the standard deviation that the median absolute deviation of `values` implies."""
    return 1.4826 * float(np.median(abs(values - np.median(values))))


def subtract_sky(image: NDArray) -> NDArray:
    """Return `image` in float32, less the interpolated medians of blocks that span all planes. NaN stays NaN."""
    values = np.asarray(image, np.float32)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        raise ValueError("the image has no finite pixel")
    filled = np.where(is_finite, values, np.median(values[is_finite]))
    row_count, column_count = (max(length // BACKGROUND_BLOCK_SIDE, 1) for length in values.shape[-2:])
    medians = np.array(
        [
            [np.median(block) for block in np.array_split(rows, column_count, -1)]
            for rows in np.array_split(filled, row_count, -2)
        ]
    )
    zoom = np.divide(values.shape[-2:], medians.shape)
    return np.where(is_finite, values - ndimage.zoom(medians, zoom, order=1, mode="nearest", grid_mode=True), np.nan)


def _measure_half_width(profile: NDArray) -> float:
    """The distance at which `profile` first falls under half of its first value, or NaN if it never does."""
    half = profile[0] / 2
    index = int(np.argmax(profile < half))
    return index - (half - profile[index]) / (profile[index - 1] - profile[index]) if index else np.nan


def measure_fwhm(signal: NDArray, position: NDArray) -> NDArray:
    """Return the full width at half maximum along each axis of the peak at `position`, or NaN if it has none.

    If the frame cuts one side of the peak, that side is taken to be as wide as the other.
    """
    widths = []
    for axis, index in enumerate(position):
        line = signal[(*position[:axis], slice(None), *position[axis + 1 :])]
        sides = [width for side in (line[index:], line[index::-1]) if (width := _measure_half_width(side)) >= 0]
        widths.append(2 * np.mean(sides) if sides else np.nan)
    return np.array(widths)


def find_sources(signal: NDArray) -> list[Source]:
    """Return the peaks of `signal`, whose background is 0, brightest first.

    In a volume there is at most one at each (y, x), so that the axial lobes of an aberrated PSF are not sources.
    """
    signal = np.nan_to_num(signal)
    smoothed = ndimage.gaussian_filter(signal, 1)
    planes = smoothed.reshape(-1, *signal.shape[-2:])
    projection = planes.max(0)
    threshold = max(DETECTION_SIGNIFICANCE * estimate_deviation(smoothed), 1e-3 * projection.max(), 0)
    is_peak = (projection == ndimage.maximum_filter(projection, 5)) & (projection > threshold)
    labels, _ = ndimage.label(is_peak, np.ones((3, 3)))  # a plateau is one peak
    centres = np.array(ndimage.center_of_mass(is_peak, labels, range(1, labels.max() + 1))).round().astype(int)
    sources = []
    for y, x in sorted(centres, key=lambda centre: -projection[tuple(centre)])[:MAX_SOURCE_COUNT]:
        position = np.array([planes[:, y, x].argmax(), y, x][-signal.ndim :])
        fwhm = measure_fwhm(signal, position)
        if fwhm[-2:].min() >= MIN_FWHM:
            sources.append(Source(position, float(projection[y, x]), fwhm))
    return sources


def count_separate_sources(image: NDArray) -> int:
    """Return the number of bright, round spots of one size that only background separates from each other.

    The peaks of a shake trajectory are connected, and the lobes of a diffraction pattern are close together.
    """
    signal = subtract_sky(image)
    sources = find_sources(signal)
    if not sources:
        return 0
    height = sources[0].height
    sources = [source for source in sources if source.height > 0.1 * height]
    width = float(np.median([source.fwhm[-2:] for source in sources]))
    smoothed = ndimage.gaussian_filter(np.nan_to_num(signal), 1)
    projection = smoothed.reshape(-1, *signal.shape[-2:]).max(0)
    positions: list[NDArray] = []
    for source in sources:
        position = source.position[-2:]
        if abs(np.log(source.fwhm[-2:] / width)).max() > np.log(1.5):
            continue
        reach = int(3 * width) + 2
        window = tuple(slice(max(index - reach, 0), index + reach + 1) for index in position)
        labels, _ = ndimage.label(projection[window] > 0.15 * source.height, np.ones((3, 3)))
        label = labels[tuple(np.minimum(position, reach))]
        is_compact = max(span.stop - span.start for span in ndimage.find_objects(labels)[label - 1]) <= reach
        if is_compact and all(np.linalg.norm(position - other) > 4 * width for other in positions):
            positions.append(position)
    return len(positions)
