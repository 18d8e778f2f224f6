"""Integrals of rotationally symmetric functions, which are sampled at the radii 0, `step`, 2·`step` and so on."""

__lazy_modules__ = ["scipy.sparse"]

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from .diffraction import create_quadrature


def integrate_over_disk(profiles: NDArray, step: float, disk_radius: float, offset_count: int) -> NDArray:
    """Return the integral of each of `profiles`, (radii, planes), over a disk centred at each of the first radii.

    The result is (`offset_count`, planes). `profiles` must extend `disk_radius` beyond the last offset.
    """
    integrals = np.empty((offset_count, profiles.shape[1]))
    reach = int(disk_radius / step) + 2
    for index in range(offset_count):
        rings = np.arange(max(index - reach, 0), min(index + reach, len(profiles)))
        edges = step * (np.append(rings, rings[-1] + 1) - 0.5).clip(0)
        integrals[index] = np.diff(_compute_overlap(edges, disk_radius, index * step)) @ profiles[rings]
    return integrals


def _compute_overlap(radii: NDArray, disk_radius: float, distance: float) -> NDArray:
    """The area that disks of `radii` share with one of `disk_radius`, whose centre is `distance` from theirs."""
    if distance == 0:
        return np.pi * np.minimum(radii, disk_radius) ** 2

    def compute_segment_area(radius: NDArray | float, other_radius: NDArray | float) -> NDArray:
        cosine = (distance**2 + radius**2 - other_radius**2) / np.maximum(2 * distance * radius, 1e-30)
        angle = 2 * np.arccos(cosine.clip(-1, 1))
        return radius**2 * (angle - np.sin(angle)) / 2

    return compute_segment_area(radii, disk_radius) + compute_segment_area(disk_radius, radii)


def integrate_over_pixels(
    profiles: NDArray, step: float, pixel_size: float, half_width: int, max_frequency: float
) -> NDArray:
    """Return the mean of each of `profiles`, (radii, planes), over each pixel within `half_width` of the centre.

    The result is (planes, y, x). `max_frequency` is the profiles' bandwidth, in cycles per unit of length.
    """
    nodes, weights = create_quadrature(pixel_size, pixel_size * max_frequency)
    coordinates = pixel_size * np.arange(half_width + 1)[:, None] + nodes
    pixel_indices = np.arange(half_width + 1).repeat(2 * len(nodes) ** 2)
    node_weights = np.outer(weights, weights)[..., None]
    quadrant = np.empty((profiles.shape[1], half_width + 1, half_width + 1))
    for row, y in enumerate(coordinates):
        fraction, lower = np.modf(np.hypot(coordinates[..., None], y) / step)
        entries = node_weights * np.stack([1 - fraction, fraction], -1)  # linear interpolation between two radii
        radius_indices = lower.astype(int)[..., None] + [0, 1]
        matrix = coo_array((entries.ravel(), (pixel_indices, radius_indices.ravel())), (half_width + 1, len(profiles)))
        quadrant[:, row] = (matrix @ profiles).T
    return np.pad(quadrant, ((0, 0), (half_width, 0), (half_width, 0)), "reflect")
