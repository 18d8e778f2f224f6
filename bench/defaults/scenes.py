"""Random square scenes of five subjects, on the 0 to 1 scale."""

from collections.abc import Callable, Sequence
from string import ascii_lowercase

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from ..common import specimens

FIELD_SIDE = 192
"""Specimens are drawn in fields of this side, so that the size of their features does not follow the image's."""


def _crop_randomly(rng: Generator, image: NDArray, side: int) -> NDArray:
    """A smaller `image` is first extended by its mirror images."""
    padding = [(0, max(side - length, 0)) for length in image.shape[:2]] + [(0, 0)] * (image.ndim - 2)
    image = np.pad(image, padding, "symmetric")
    top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def _tile_fields(rng: Generator, draw_field: Callable[[], NDArray], side: int) -> NDArray:
    count = -(-side // FIELD_SIDE)
    scene = _crop_randomly(rng, np.block([[draw_field() for _ in range(count)] for _ in range(count)]), side)
    return scene / scene.max() if scene.max() > 0.02 else _tile_fields(rng, draw_field, side)


def _draw_texture(rng: Generator, side: int, width: float) -> NDArray:
    texture = gaussian_filter(rng.normal(size=(side, side)), width)
    return texture / texture.std()


def draw_photograph(rng: Generator, side: int, photographs: Sequence[NDArray]) -> NDArray:
    image = _crop_randomly(rng, photographs[int(rng.integers(len(photographs)))], side)
    return image.mean(2) if image.ndim == 3 and rng.random() < 0.35 else image


def draw_document(rng: Generator, side: int) -> NDArray:
    """Lines of random words, on paper that is evenly white or unevenly lit."""
    size = int(rng.integers(11, 30))
    page, font = Image.new("L", (side, side)), ImageFont.load_default(size)
    for top in range(-int(rng.integers(size)), side, round(size * rng.uniform(1.2, 1.8))):
        line = "".join(rng.choice([*ascii_lowercase, *" " * 6], 3 * side // size))
        ImageDraw.Draw(page).text((-int(rng.integers(size)), top), line, 255, font)
    paper = 1.0 if rng.random() < 0.4 else rng.uniform(0.7, 0.85) + 0.04 * _draw_texture(rng, side, min(side / 4, 40))
    return paper * (1 - rng.uniform(0.6, 1) * np.asarray(page) / 255)


def draw_micrograph(rng: Generator, side: int) -> NDArray:
    """Fluorescent filaments or nuclei, or the same objects absorbing in a bright field."""
    draw = specimens.draw_filaments if rng.random() < 0.5 else specimens.draw_nuclei

    def draw_field() -> NDArray:
        field = draw(rng, (FIELD_SIDE, FIELD_SIDE))
        return field / field.max()

    scene = _tile_fields(rng, draw_field, side)
    return 0.85 * np.exp(-scene) if rng.random() < 0.3 else scene + rng.uniform(0, 0.05)


def draw_sky(rng: Generator, side: int) -> NDArray:
    """Resolved stars, in half of the scenes over a nebula."""
    width = rng.uniform(0.6, 1.2)

    def draw_field() -> NDArray:
        field = specimens.draw_stars(rng, (FIELD_SIDE, FIELD_SIDE), width)
        return field / field.max()

    nebula = np.exp(_draw_texture(rng, side, 12) + 0.25 * _draw_texture(rng, side, 2))
    return _tile_fields(rng, draw_field, side) + rng.uniform(-0.3, 0.3) ** 2 * (rng.random() < 0.5) * nebula + 0.01


def draw_ct_slice(rng: Generator, side: int) -> NDArray:
    """An elliptical body of soft tissue in air, with organs, bones and cavities."""
    coordinates = np.moveaxis(np.indices((side, side)), 0, -1) / side - 0.5

    def draw_ellipse(centre: NDArray | float, radii: NDArray) -> NDArray:
        distance = np.linalg.norm((coordinates - centre) / radii, axis=-1)
        return ((1 - distance) * radii.mean() * side).clip(0, 1)

    tissue = 0.4 + 0.01 * _draw_texture(rng, side, 1.5)
    for density in rng.choice([0.08, 0.33, 0.44, 0.47, 1], 24):
        coverage = draw_ellipse(rng.uniform(-0.3, 0.3, 2), rng.uniform(0.01, 0.05 if density == 1 else 0.13, 2))
        tissue += coverage * (density - tissue)
    return 0.04 + draw_ellipse(0, rng.uniform(0.3, 0.42, 2)) * (tissue - 0.04)


SYNTHETIC_SUBJECTS = {
    "document": draw_document,
    "microscopy": draw_micrograph,
    "astronomy": draw_sky,
    "CT": draw_ct_slice,
}
