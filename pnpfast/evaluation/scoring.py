"""Solves cases, and scores the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ..methods import Anneal
from ..solver.options import SolveKeywords, SolveOptions, select_device
from ..tiling.eager import solve_within_budget
from .cases import Case
from .metrics import compute_psnr, compute_ssim
from .timing import time_call

ACCELERATOR_WARMUP_COUNT = 2
"""The first solve of a shape compiles kernels and plans FFTs, and the second captures a CUDA graph."""


class Score(NamedTuple):
    """The quality of one image. `seconds` and `steps` are those of its solve, or None if it is the input."""

    psnr: float
    ssim: float
    seconds: float | None = None
    steps: float | None = None


@dataclass(frozen=True, eq=False)
class Configuration:
    """A denoiser with a step count.

    Attributes:
        name: The denoiser's label in tables and plots.
        denoiser: As for `solve`: a callable, None for the built-in prior, or "none".
        steps: The number of denoiser calls, or None for the default. Without a denoiser, the maximum iteration count.

    Raises:
        ValueError: If `denoiser` or `steps` is invalid.
    """

    name: str
    denoiser: Any = None
    steps: int | None = None

    def __post_init__(self) -> None:
        SolveOptions(**self.create_keywords())

    def create_keywords(self) -> SolveKeywords:
        """Return the keywords of `solve` that select this configuration."""
        if self.denoiser != "none":
            return {"denoiser": self.denoiser, "method": Anneal(self.steps)}
        return {"denoiser": "none"} if self.steps is None else {"denoiser": "none", "max_iterations": self.steps}


class Record(NamedTuple):
    """One score with its labels. `configuration` is None for the score of the input."""

    image: str
    degradation: str
    configuration: Configuration | None
    score: Score


def _score_image(image: NDArray, case: Case) -> Score:
    interior = slice(case.border, -case.border or None)
    image = image.clip(0, 1) if case.clips_result else image
    pair = image[interior, interior], case.truth[interior, interior]
    return Score(compute_psnr(*pair), compute_ssim(*pair))


def score_input(case: Case) -> Score:
    """Score the measurement itself. A downsampled one is first enlarged by bicubic interpolation."""
    image = case.measurement
    if case.operator.factor > 1:
        planes = torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)
        enlarged = F.interpolate(planes[None], scale_factor=case.operator.factor, mode="bicubic")
        image = enlarged[0].permute(1, 2, 0).reshape(case.truth.shape).numpy()
    return _score_image(image, case)


def score_case(case: Case, **keywords: Unpack[SolveKeywords]) -> Score:
    """Solve `case` once, in tiles if it is large, and score the result.

    Args:
        case: The problem.
        **keywords: Those of `solve`. `noise` defaults to that of `case`.

    Returns:
        The score. Its time includes transfers to and from the device, and has no warm-up: `Evaluator` adds one.

    Raises:
        ValueError: If a keyword is invalid.
    """
    keywords.setdefault("noise", case.noise)
    options = SolveOptions(**keywords)
    device = select_device(options.device, options.backend)
    result, seconds = time_call(lambda: solve_within_budget(case.measurement, case.operator, options, None), device)
    return _score_image(np.asarray(result.image), case)._replace(seconds=seconds, steps=int(result.iterations))


class Evaluator:
    """Scores cases with several configurations, and excludes one-time costs from the times.

    Args:
        configurations: The denoisers and step counts to compare.
        device: Where to solve. By default a GPU, if there is one.

    Raises:
        ValueError: If torch cannot use `device`.

    Example:
        >>> from pnpfast.evaluation.cases import simulate_case
        >>> evaluator = Evaluator([Configuration("built-in", steps=2)])
        >>> case = simulate_case(np.eye(16), pnpfast.Downsample(2), noise=0.01)
        >>> [record.score.steps for record in evaluator.evaluate_case(case, "diagonal", "2× area")]
        [None, 2]
    """

    def __init__(self, configurations: Sequence[Configuration], device: str | torch.device | None = None) -> None:
        self._configurations = configurations
        self._device = select_device(device, "auto")
        self._warm_keys: set[tuple[Configuration, tuple[int, ...]]] = set()

    def _score_after_warmup(self, case: Case, configuration: Configuration) -> Score:
        """A CPU prepares each network once per channel count. An accelerator also prepares each shape and operator."""
        keywords = configuration.create_keywords()
        keywords["device"] = self._device
        key = configuration, case.truth.shape[2:]
        warmup_count = int(key not in self._warm_keys) if self._device.type == "cpu" else ACCELERATOR_WARMUP_COUNT
        for _ in range(warmup_count):
            score_case(case, **keywords)
        self._warm_keys.add(key)
        return score_case(case, **keywords)

    def evaluate_case(self, case: Case, image: str, degradation: str) -> list[Record]:
        """Return the record of the input, then one per configuration, labelled with `image` and `degradation`."""
        records = [Record(image, degradation, None, score_input(case))]
        for configuration in self._configurations:
            records.append(Record(image, degradation, configuration, self._score_after_warmup(case, configuration)))
        return records
