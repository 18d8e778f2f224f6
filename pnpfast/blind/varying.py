"""Blurs that vary across the frame: camera roll, with or without a steady drift, and soft corners.

Each has up to three parameters, which are fitted to nine windows at once. Positions and lengths are in
pixels, as (y, x), and positions are relative to the frame's centre.
"""

__lazy_modules__ = ["scipy.interpolate"]

from collections.abc import Callable
from itertools import product
from math import ceil, pi
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline
from torch import Tensor

from .. import psf
from ..operators.varying_blur import MAX_NODE_COUNT
from ..psf.kernels import evaluate_cubic, stack_kernels
from .parametric import GAUSSIAN_SHRINKAGE, Candidate
from .regions import GreyImage, prepare_region, reduce_image
from .spectrum import SpectrumModel, compute_cepstra, compute_periodograms

MIN_FRAME_SIDE, MIN_WINDOW_COUNT = 192, 6
WINDOW_SIDE, MAX_REDUCED_SIDE = 192, 1200
"""A longer frame is reduced to the second. A window has the first side after that, or 0.4 of the frame's."""

MAX_DRIFT, MIN_ROLL_STREAK, MIN_ECHO, ECHO_STEP = 15, 4, 3, 1.5
"""In reduced pixels: the largest drift along an axis, the least streak that roll adds at a corner, the least that has
an echo, and the step of the search."""

ECHO_PATCH_SIDES, LARGE_FRAME_SIDE = (64, 96), 600
"""Up to that side of the frame, and above. The streak changes little within a patch, and must be under half of it."""

MAX_ECHO_PATCHES, ECHO_COUNT = 100, 3

SOFTNESS_GRID = np.geomspace(0.4, 4.5, 8)
MIN_CORNER_WIDTH, MIN_CORNER_RATIO, MAX_WIDTH_SCATTER = 1.3, 1.5, 0.2
"""Corners are soft if their σ is that many reduced pixels and that many times the centre's, and if the windows' own
widths scatter about the model by at most that much in the log. A defocused background is less regular."""

ROLL_PENALTY, CORNERS_PENALTY = 0.03, 0.02
"""What each model must gain over the best single PSF, in the mean log misfit."""

NODE_CHANGE, MIN_NODE_COUNT = 1.2, 5
"""A streak changes by about that many pixels from one node to the next."""


class Window(NamedTuple):
    reduced: Tensor
    corner: NDArray  # its top left
    spectrum: SpectrumModel
    points: NDArray  # (4, 2): the positions over which a varying blur is averaged


class _Fit(NamedTuple):
    score: float  # the mean log misfit, with the model's penalty
    create: Callable[..., Candidate]  # takes the frame's size and the parameters
    parameters: ArrayLike


def _read_windows(image: GreyImage, size: tuple[int, int]) -> list[Window]:
    """Those of the nine windows that are not constant. There are none in a small or narrow frame."""
    ratio = max(max(size) / MAX_REDUCED_SIDE, 1)
    if min(size) < MIN_FRAME_SIDE * ratio:
        return []
    side, windows = int(min(WINDOW_SIDE * ratio, 0.4 * min(size))), []
    offsets = side * np.array(list(product((0.3, 0.7), repeat=2)))
    for top, left in product(*((0, (length - side) // 2, length - side) for length in size)):
        if (f := prepare_region(image.read_luma(slice(top, top + side), slice(left, left + side)))) is not None:
            corner = np.subtract((top, left), np.divide(size, 2))
            windows.append(Window(reduce_image(f, ratio), corner, SpectrumModel(f, ratio), corner + offsets))
    return windows


def _compute_streaks(rolls: NDArray, points: NDArray) -> NDArray:
    """The streaks (..., points, 2) under `rolls` (..., 3): the drift along y and x, and the angle in radians."""
    return rolls[..., None, :2] + rolls[..., None, 2:] * points[:, ::-1] * (1, -1)


def _score_rolls(windows: list[Window], rolls: NDArray) -> NDArray:
    """The mean log misfit of each of `rolls`."""
    scores = []
    for *_, spectrum, points in windows:
        vertical, horizontal = spectrum.frequencies
        streaks = vertical.new_tensor(_compute_streaks(rolls, points))[..., None, None]
        power = torch.sinc(streaks[:, :, 0] * vertical + streaks[:, :, 1] * horizontal).square().mean(1)
        scores.append(np.log(spectrum.compute_power_misfits(power)))
    return np.mean(scores, 0)


def _find_roll_echoes(windows: list[Window], size: tuple[int, int]) -> NDArray:
    """The rolls, (N, 3), whose streaks best match the minima in the cepstra of the windows' small patches."""
    ratio, radius = windows[0].spectrum.ratio, np.hypot(*size) / 2
    side = ECHO_PATCH_SIDES[max(size) > LARGE_FRAME_SIDE]
    powers, centres = zip(*(compute_periodograms(window.reduced, side) for window in windows), strict=True)
    power = torch.cat(powers)
    points = np.concatenate([window.corner + ratio * own for window, own in zip(windows, centres, strict=True)])
    strongest = power.sum((1, 2)).argsort(descending=True)[: min(MAX_ECHO_PATCHES, int(0.8 * len(power)))]
    cepstra = compute_cepstra(power[strongest].clamp(min=1e-12).log())
    lags = torch.arange(side, device=power.device, dtype=power.dtype) - side // 2
    cepstra = (cepstra * (torch.hypot(lags[:, None], lags) - MIN_ECHO).clamp(0, 1))[:, None]
    arms = power.new_tensor(_compute_streaks(np.array([0, 0, 1 / radius]), points))[strongest]

    def sum_echoes(drifts: Tensor, streaks: Tensor) -> Tensor:
        """(streaks, drifts), for `drifts` (N, 2) and the roll's `streaks` at the corners, in reduced pixels."""
        lags = drifts + streaks[:, None, None] * arms[:, None, None]
        return F.grid_sample(cepstra, (lags.flip(3) + 0.5) / (side // 2), align_corners=False).sum((0, 1))

    steps = torch.arange(-MAX_DRIFT, MAX_DRIFT + 0.1, ECHO_STEP, device=power.device)
    drifts = torch.cartesian_prod(steps, steps)
    streaks = torch.arange(MIN_ROLL_STREAK, 0.45 * side, ECHO_STEP, device=power.device)  # time may run either way
    scores = -sum_echoes(drifts, streaks).view(1, -1, len(steps), len(steps))
    peaks = scores.masked_fill(scores < F.max_pool3d(scores, 3, 1, 1), -torch.inf).flatten().topk(ECHO_COUNT).indices
    offsets, rolls = torch.linspace(-ECHO_STEP, ECHO_STEP, 9, device=power.device), []
    for peak in peaks.tolist():
        near_drifts = drifts[peak % len(drifts)] + torch.cartesian_prod(offsets, offsets)
        near_streaks = streaks[peak // len(drifts)] + offsets
        streak_index, drift_index = divmod(int(sum_echoes(near_drifts, near_streaks).argmin()), len(near_drifts))
        rolls.append([*near_drifts[drift_index].tolist(), float(near_streaks[streak_index]) / radius])
    return ratio * np.array(rolls)


def _list_nodes(size: tuple[int, int], counts: list[int]) -> NDArray:
    lines = (((np.arange(count) + 0.5) / count - 0.5) * length for count, length in zip(counts, size, strict=True))
    return np.array(list(product(*lines)))


def _create_grid(size: tuple[int, int], change: float, create_psf: Callable[[NDArray], NDArray]) -> NDArray:
    """The PSFs (rows, columns, y, x) of a blur that changes by `change` pixels per pixel of position."""
    counts = [min(max(ceil(change * length / NODE_CHANGE), MIN_NODE_COUNT), MAX_NODE_COUNT) for length in size]
    kernels = stack_kernels([create_psf(node) for node in _list_nodes(size, counts)])
    return kernels.reshape(*counts, *kernels.shape[1:])


def create_roll(size: tuple[int, int], degrees: float, down: float, right: float) -> Candidate:
    """A steady turn by `degrees` about the frame's centre, with a drift of that many pixels `down` and `right`."""
    roll = np.array([down, right, np.radians(degrees)])

    def create_streak(node: NDArray) -> NDArray:
        """Cubic interpolation along the path adds almost no blur across it, as `psf.motion` would."""
        streak = _compute_streaks(roll, node[None]).T
        sample_count, radius = 2 * ceil(abs(streak).max()) + 4, int(abs(streak).max() / 2) + 2
        path = streak * ((np.arange(sample_count) + 0.5) / sample_count - 0.5)
        rows, columns = evaluate_cubic(path[..., None] - np.arange(-radius, radius + 1))
        return rows.T @ columns

    return Candidate("roll", (degrees, down, right), _create_grid(size, abs(roll[2]), create_streak))


def _compute_widths(widths: NDArray, points: NDArray, radius: float) -> NDArray:
    """σ at `points`, (..., points), for the `widths` (..., 2) at the centre and at the corners."""
    return widths[..., :1] + (widths[..., 1:] - widths[..., :1]) * (points**2).sum(1) / radius**2


def create_soft_corners(size: tuple[int, int], centre: float, corner: float) -> Candidate:
    """A Gaussian whose σ grows with the squared distance from the centre."""

    def create_gaussian(node: NDArray) -> NDArray:
        return psf.gaussian(_compute_widths(np.array([centre, corner]), node[None], np.hypot(*size) / 2)[0])

    return Candidate("corners", (centre, corner), _create_grid(size, 8 * corner / max(size), create_gaussian))


def _fit_roll(windows: list[Window], size: tuple[int, int]) -> _Fit:
    rolls = _find_roll_echoes(windows, size)
    scores = _score_rolls(windows, rolls)
    down, right, angle = rolls[scores.argmin()]
    return _Fit(scores.min() + ROLL_PENALTY, create_roll, [np.degrees(angle), down, right])


def _fit_soft_corners(windows: list[Window], size: tuple[int, int]) -> _Fit | None:
    """The best Gaussian that widens towards the corners, or None if the windows show no such pattern."""
    ratio, radius = windows[0].spectrum.ratio, np.hypot(*size) / 2
    tables = []
    for *_, spectrum, _ in windows:
        squared_frequency = torch.hypot(*spectrum.frequencies).square()
        variances = squared_frequency.new_tensor(SOFTNESS_GRID * ratio).square().view(-1, 1, 1)
        tables.append(np.log(spectrum.compute_power_misfits((-4 * pi**2 * variances * squared_frequency).exp())))
    log_grid = np.log(SOFTNESS_GRID * ratio)
    curves = CubicSpline(log_grid, tables, axis=1)
    fine_grid = np.linspace(log_grid[0], log_grid[-1], 60)
    pairs = np.exp(list(product(fine_grid, repeat=2)))
    log_widths = np.log([_compute_widths(pairs, window.points, radius).mean(1) for window in windows])
    fine_tables = curves(fine_grid)
    scores = np.mean([np.interp(x, fine_grid, table) for x, table in zip(log_widths, fine_tables, strict=True)], 0)
    best = scores.argmin()
    centre, corner = pairs[best]
    min_log_width = np.log(0.8 * ratio)  # narrower ones cannot be told apart
    own, modelled = (np.maximum(x, min_log_width) for x in (fine_grid[fine_tables.argmin(1)], log_widths[:, best]))
    is_regular = np.mean((own - modelled) ** 2) <= MAX_WIDTH_SCATTER**2
    if not is_regular or corner < max(MIN_CORNER_WIDTH * ratio, MIN_CORNER_RATIO * centre):
        return None
    return _Fit(scores[best] + CORNERS_PENALTY, create_soft_corners, GAUSSIAN_SHRINKAGE * pairs[best])


def find_varying_blur(image: GreyImage, singles: list[NDArray]) -> Candidate | None:
    """The varying blur that explains `image` much better than each of the PSFs `singles`, if there is one."""
    size = image.sizes["Y"], image.sizes["X"]
    if len(windows := _read_windows(image, size)) < MIN_WINDOW_COUNT:
        return None
    single_score = np.log([window.spectrum.compute_misfits(singles) for window in windows]).mean(0).min()
    best = min(filter(None, (_fit_roll(windows, size), _fit_soft_corners(windows, size))), key=lambda fit: fit.score)
    return best.create(size, *np.asarray(best.parameters).round(2).tolist()) if best.score < single_score else None
