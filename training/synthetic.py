"""Synthetic scenes, so that the prior knows documents, microscopy and astronomy. Each is (SIDE, SIDE, 3) floats."""

import string
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

SIDE = 256
CANVAS_SIDE = 3 * SIDE  # shapes are drawn at this size, then reduced
FONTS = sorted(
    path
    for pattern in ("DejaVu*.ttf", "STIXGeneral*.ttf", "cmr10.ttf")
    for path in Path(matplotlib.get_data_path(), "fonts", "ttf").glob(pattern)
    if "Display" not in path.name
)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_colour(rng: Generator, grey: float, saturation: float) -> tuple[int, ...]:
    return tuple(int(c) for c in (255 * (grey + saturation * rng.normal(size=3))).clip(0, 255))


def _reduce_canvas(canvas: Image.Image) -> NDArray:
    return np.asarray(canvas.reduce(CANVAS_SIDE // SIDE), np.float32) / 255


def _draw_smooth_field(rng: Generator, scale: float) -> NDArray:
    field = gaussian_filter(rng.normal(size=(SIDE, SIDE)), scale, mode="wrap")
    return (field / field.std())[..., None]


def _draw_curve(rng: Generator, points: int, curvature: float) -> list[tuple[float, float]]:
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(size=points) * curvature)
    path = rng.uniform(0, CANVAS_SIDE, 2) + 8 * np.cumsum(np.c_[np.cos(heading), np.sin(heading)], 0)
    return [(x, y) for x, y in path.tolist()]


def draw_dead_leaves(rng: Generator) -> NDArray:
    """Overlapping shapes of every size, some of them striped."""
    canvas = Image.new("RGB", (CANVAS_SIDE, CANVAS_SIDE), _draw_colour(rng, 0.5, 0.1))
    draw, saturation, min_radius = (
        ImageDraw.Draw(canvas),
        draw_log_uniform(rng, 0.02, 0.2),
        draw_log_uniform(rng, 5, 40),
    )
    for radius in np.minimum(min_radius / np.sqrt(rng.uniform(size=int(CANVAS_SIDE**2 / min_radius**2 / 4))), 250):
        x, y = rng.uniform(0, CANVAS_SIDE, 2).tolist()
        fill = _draw_colour(rng, rng.beta(2, 2), saturation)
        draw.regular_polygon((x, y, radius), int(rng.choice([3, 4, 4, 6, 40, 40, 40])), rng.uniform(0, 360), fill)
    scene = _reduce_canvas(canvas)
    rows, columns, _ = np.mgrid[:SIDE, :SIDE, :1]
    angle, period = rng.uniform(0, np.pi), draw_log_uniform(rng, 2.5, 12)
    stripes = np.sin(
        (columns * np.cos(angle) + rows * np.sin(angle) + 2 * _draw_smooth_field(rng, 25)) * 2 * np.pi / period
    )
    scene = scene + rng.uniform(0, 0.2) * stripes * (abs(scene[..., :1] - rng.uniform(0.2, 0.8)) < 0.1)
    return scene * (1 + 0.15 * _draw_smooth_field(rng, 20)) + draw_log_uniform(rng, 0.002, 0.03) * _draw_smooth_field(
        rng, rng.uniform(0.5, 2)
    )


def _create_page(rng: Generator) -> tuple[Image.Image, float]:
    """A blank page, and the grey of an ink that shows on it."""
    paper, ink = rng.uniform(0.7, 1.1), rng.uniform(-0.1, 0.3)
    paper, ink = (paper, ink) if rng.random() < 0.8 else (ink, paper)
    return Image.new("RGB", (CANVAS_SIDE, CANVAS_SIDE), _draw_colour(rng, paper, 0.03)), ink


def draw_text(rng: Generator) -> NDArray:
    canvas, ink = _create_page(rng)
    draw, top = ImageDraw.Draw(canvas), 0.0
    letters = list(
        3 * "etaoinshr" + 2 * string.ascii_lowercase + string.ascii_uppercase + string.digits + ".,()-" + " " * 22
    )
    while top < CANVAS_SIDE:
        size = draw_log_uniform(rng, 24, 110)
        font, fill = ImageFont.truetype(FONTS[rng.integers(len(FONTS))], size), _draw_colour(rng, ink, 0.08)
        for _ in range(rng.integers(1, 8)):
            draw.text((-10, top), "".join(rng.choice(letters, 80)), fill, font)
            top += 1.25 * size
    return _reduce_canvas(
        canvas.rotate(rng.normal() * 3 * rng.integers(2), Image.Resampling.BICUBIC, fillcolor=canvas.getpixel((0, 0)))
    )


def draw_line_art(rng: Generator) -> NDArray:
    canvas, ink = _create_page(rng)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(15, 80)):
        colour, width = _draw_colour(rng, ink, 0.2), int(draw_log_uniform(rng, 2, 12))
        corner = rng.uniform(-50, CANVAS_SIDE, 2)
        box = (*corner, *(corner + rng.uniform(10, 300, 2)))
        if rng.random() < 0.6:
            draw.line(_draw_curve(rng, 60, rng.choice([0, 0.05, 0.2])), colour, width, "curve")
        else:
            shape = draw.rectangle if rng.random() < 0.6 else draw.ellipse
            shape(box, _draw_colour(rng, rng.random(), 0.2) if rng.random() < 0.3 else None, colour, width)
    return _reduce_canvas(canvas)


def _add_dark_background(rng: Generator, light: NDArray) -> NDArray:
    """Scaled as the solver would scale it: all but the brightest thousandth fits 0 to 1."""
    light = light / max(np.quantile(light, 0.999), light.max() / 30, 1e-9)
    return light + draw_log_uniform(rng, 0.005, 0.2) * np.exp(
        0.6 * _draw_smooth_field(rng, draw_log_uniform(rng, 3, 30))
    ) * rng.uniform(0.5, 1, 3)


def draw_spots(rng: Generator) -> NDArray:
    """Stars or beads, among galaxies or nuclei."""
    light = np.zeros((SIDE, SIDE, 3))
    for width, count in (
        (rng.uniform(0.3, 1.2), draw_log_uniform(rng, 30, 1500)),
        (draw_log_uniform(rng, 2, 6), draw_log_uniform(rng, 2, 40)),
    ):
        points, n = np.zeros_like(light), int(count)
        points[*rng.integers(SIDE, size=(2, n))] = (
            (rng.pareto(1.2, (n, 1)) + 0.3) * rng.uniform(0.5, 1, (n, 3)) * width**2
        )
        light += gaussian_filter(points, (width, width * rng.uniform(0.7, 1.4), 0))
    if rng.random() < 0.5:
        bodies = gaussian_filter((_draw_smooth_field(rng, draw_log_uniform(rng, 3, 9)) > 0.8) * 1.0, (0.8, 0.8, 0))
        light = light / light.max() + bodies * (1 + 0.2 * _draw_smooth_field(rng, 1.2)).clip(0) * rng.uniform(0, 1, 3)
    return _add_dark_background(rng, light)


def draw_filaments(rng: Generator) -> NDArray:
    canvas = Image.new("RGB", (CANVAS_SIDE, CANVAS_SIDE))
    draw, tint, curvature = ImageDraw.Draw(canvas), rng.uniform(0.1, 1, (2, 3)), draw_log_uniform(rng, 0.02, 0.3)
    for _ in range(int(draw_log_uniform(rng, 15, 250))):
        colour = tuple(int(c) for c in 255 * rng.uniform(0.1, 1) * tint[rng.integers(2)])
        draw.line(
            _draw_curve(rng, int(rng.integers(10, 90)), curvature), colour, int(draw_log_uniform(rng, 2, 9)), "curve"
        )
    width = rng.uniform(0.3, 1)
    return _add_dark_background(
        rng, gaussian_filter(_reduce_canvas(canvas), (width, width, 0)) * np.exp(0.3 * _draw_smooth_field(rng, 4))
    )


GENERATORS = (
    draw_dead_leaves,
    draw_dead_leaves,
    draw_dead_leaves,
    draw_text,
    draw_text,
    draw_line_art,
    draw_spots,
    draw_filaments,
)


def draw_scene(seed: int) -> NDArray:
    return GENERATORS[seed % len(GENERATORS)](np.random.default_rng(seed)).astype(np.float16)
