"""Single runs, each traced step by step and cached in its own file, so that an interrupted reproduction resumes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import pnpfast
from pnpfast.denoisers.loading import BUILTIN_PATH
from pnpfast.evaluation.metrics import compute_psnr
from pnpfast.solver.options import select_device

from ..common.timing import measure_seconds
from .settings import EPSILON, MAX_ITERATIONS, NOISE, OPERATORS, Setting

PEAK_WINDOW_STEPS = 15
MIN_PSNR_DROP, MIN_PSNR_GAIN = 0.1, 0.01


@dataclass
class Trace:
    """Values after each step of a solve."""

    psnr: list[float] = field(default_factory=list)
    energy: list[float] = field(default_factory=list)
    misfit: list[float] = field(default_factory=list)  # the data term H, divided by its expected value
    auto_step_count: int = 0  # the step at which stop="auto" ended the solve


@dataclass
class RangeTrace:
    """The extreme pixel values and the PSNR after each step."""

    minimum: list[float] = field(default_factory=list)
    maximum: list[float] = field(default_factory=list)
    psnr: list[float] = field(default_factory=list)


@dataclass
class _FinalEnergy:
    energy: float


def is_past_peak(psnr: list[float]) -> bool:
    """Whether PSNR is MIN_PSNR_DROP under a peak that is a window old, or gained under MIN_PSNR_GAIN in two windows."""
    has_dropped = len(psnr) - np.argmax(psnr) > PEAK_WINDOW_STEPS and psnr[-1] < max(psnr) - MIN_PSNR_DROP
    has_stalled = max(psnr) < max(psnr[: -2 * PEAK_WINDOW_STEPS], default=-np.inf) + MIN_PSNR_GAIN
    return bool(has_dropped or has_stalled)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Scene:
    """The grey image at `path`, cropped around its centre to `side`, or else to a multiple of 4."""

    def __init__(self, path: Path, side: int | None = None) -> None:
        pixels = np.asarray(Image.open(path).convert("L")) / 255
        region = []
        for length in pixels.shape:
            cropped_length = min(length - length % 4, side or length)
            region.append(slice((length - cropped_length) // 2, (length + cropped_length) // 2))
        self.truth = pixels[tuple(region)]
        self.name = path.stem.lstrip("0123456789_") or path.stem
        self.digest = _compute_digest(self.truth.tobytes())

    def add_noise(self, clean: NDArray, noise: float) -> NDArray:
        """The seed is the image's digest."""
        return clean + noise * np.random.default_rng(int(self.digest, 16)).normal(size=clean.shape)

    def simulate_measurement(self, task: str) -> NDArray:
        return self.add_noise(OPERATORS[task].forward(self.truth), NOISE)

    def compute_psnr(self, image: NDArray) -> float:
        return compute_psnr(image.clip(0, 1), self.truth)


class Runner:
    """Runs solves with the denoiser in the file `weights`, and caches their traces in `cache_directory`."""

    def __init__(self, weights: Path, cache_directory: Path) -> None:
        self.denoiser = pnpfast.load_denoiser(weights)
        self._weights_digest = _compute_digest(weights.read_bytes())
        self._builtin_digest = _compute_digest(BUILTIN_PATH.read_bytes())
        self._cache_directory = cache_directory
        cache_directory.mkdir(parents=True, exist_ok=True)

    def _load_or_compute[T](self, result_type: type[T], key: tuple[object, ...], compute: Callable[[], Any]) -> T:
        """`compute` returns an instance of the dataclass `result_type`."""
        full_key = (result_type.__name__, self._weights_digest, NOISE, EPSILON, *key)
        path = self._cache_directory / f"{_compute_digest(repr(full_key).encode())}.json"
        if not path.exists():
            partial_path = path.with_suffix(".part")
            partial_path.write_text(json.dumps(asdict(compute())))
            partial_path.replace(path)
        return result_type(**json.loads(path.read_text()))

    def solve(self, f: NDArray, operator: Any, setting: Setting, **options: Any) -> pnpfast.Result:
        """`options` are keywords of `pnpfast.solve`, and override those that follow from `setting`."""
        denoiser = None if setting.uses_builtin_prior else self.denoiser
        defaults: dict[str, Any] = {"denoiser": denoiser, "noise": NOISE, "data_range": (0, 1), "saturation": None}
        if setting.weight is not None:
            defaults |= {"regularizer": pnpfast.HuberTV(setting.weight, EPSILON), "start": 0}
        return pnpfast.solve(f, operator, method=setting.method, **defaults | options)

    def _compute_trace(self, scene: Scene, task: str, setting: Setting, run_to_end: bool) -> Trace:
        operator = OPERATORS[task]
        f = scene.simulate_measurement(task)
        trace = Trace()

        def record_step(result: pnpfast.Result) -> None:
            residual = operator.forward(result.full) - f
            trace.psnr.append(scene.compute_psnr(np.asarray(result.image)))
            trace.energy.append(float(result.energy[-1]))
            trace.misfit.append(float(np.mean(residual**2) / NOISE**2))

        def record_until_peak(result: pnpfast.Result) -> None:
            record_step(result)
            if is_past_peak(trace.psnr):
                raise StopIteration

        result = self.solve(f, operator, setting, max_iterations=MAX_ITERATIONS, callback=record_step)
        trace.auto_step_count = result.iterations
        for values in (trace.psnr, trace.energy, trace.misfit):
            del values[result.iterations :]  # the last step may have been reverted
        if setting.weight is not None and (run_to_end or not is_past_peak(trace.psnr)):
            remaining_steps = MAX_ITERATIONS - result.iterations
            callback = record_step if run_to_end else record_until_peak
            self.solve(
                f, operator, setting, start=result.full, stop=None, max_iterations=remaining_steps, callback=callback
            )
        return trace

    def trace_solve(self, scene: Scene, task: str, setting: Setting, run_to_end: bool = False) -> Trace:
        """Trace a solve up to its automatic stop.

        The paper's methods carry no state between steps, so they continue from there: to MAX_ITERATIONS with
        `run_to_end` or for gradient descent, and otherwise until they are past their peak PSNR.
        """
        run_to_end = run_to_end or setting.method.follows_gradient
        prior_digest = self._builtin_digest if setting.uses_builtin_prior else None
        key = (scene.digest, task, setting, setting.method.stop, prior_digest, run_to_end)
        return self._load_or_compute(Trace, key, partial(self._compute_trace, scene, task, setting, run_to_end))

    def measure_step_seconds(self, scene: Scene, task: str, setting: Setting) -> float:
        """Return the seconds per step, set-up included, of a short solve without a callback."""
        solve = partial(self.solve, scene.simulate_measurement(task), OPERATORS[task], setting)
        if isinstance(setting.method, pnpfast.Anneal):
            step_count = solve().iterations  # depends on the denoiser; this solve is also the warm-up
        else:
            step_count = 200 if setting.method.follows_gradient else 8
            solve(max_iterations=1)
        seconds = measure_seconds(partial(solve, stop=None, max_iterations=step_count), select_device(None, "auto"))
        return seconds / step_count

    def compute_final_energy(self, scene: Scene, setting: Setting, step_count: int) -> float:
        """Return E after `step_count` steps of deblurring."""

        def compute() -> _FinalEnergy:
            f = scene.simulate_measurement("deblur")
            result = self.solve(f, OPERATORS["deblur"], setting, stop=None, max_iterations=step_count)
            return _FinalEnergy(float(result.energy[-1]))

        return self._load_or_compute(_FinalEnergy, (scene.digest, setting, step_count), compute).energy

    def trace_repeated_denoising(self, scene: Scene, safeguard: bool, step_count: int) -> RangeTrace:
        """Iterate u ← G(u), which is scheme (6) without a data term. The safeguard's E is that of denoising f."""
        trace = RangeTrace()

        def record_step(result: pnpfast.Result) -> None:
            image = np.asarray(result.image)
            trace.minimum.append(float(image.min()))
            trace.maximum.append(float(image.max()))
            trace.psnr.append(scene.compute_psnr(image))

        def compute() -> RangeTrace:
            f = scene.add_noise(scene.truth, 25 / 255)
            self.solve(
                f,
                pnpfast.Blur([[1]]),
                Setting(pnpfast.Prox(0, gamma=1), 0.07),
                denoiser=self.denoiser.bare,
                start=f,
                stop=None,
                max_iterations=step_count,
                safeguard=safeguard,
                callback=record_step,
            )
            return trace

        return self._load_or_compute(RangeTrace, (scene.digest, safeguard, step_count), compute)
