"""Complete iterations and complete solves, each against its baselines."""

from functools import partial
from statistics import median

import numpy as np
import torch

import pnpfast

from . import baselines
from .backends import apply_operator, select_backend_name
from .kernel_benchmarks import create_solver_state
from .report import Rows
from .synthetic import NOISE, SHAKE_PSF, create_scene, create_shake_psf, simulate_measurement, simulate_shake
from .timing import Workload, repeat_workload, run_benchmark, summarize_durations

TV_WEIGHT, TV_EPSILON = 0.002, 0.01
MAX_BASELINE_STEPS = 10


def _compile_reference_step(side: int, device: torch.device) -> Workload:
    state = create_solver_state(side, "torch", device)

    def take_step() -> None:
        state.take_step(lambda: None, follows_gradient=True, is_safeguarded=True)

    return torch.compile(take_step, fullgraph=True, dynamic=False)


def measure_iteration(side: int, step_count: int, device: torch.device, include_compiled: bool) -> Rows:
    """Time a safeguarded iteration without a denoiser. That of pnpfast is a `deblur` minus one of zero steps.

    Raises:
        AssertionError: If an eager baseline does not reach the same energy.
    """
    psf = pnpfast.psf.gaussian(1)
    padded_side = side + len(psf) - 1
    f = simulate_measurement(create_scene(1, padded_side, padded_side, device), pnpfast.Blur(psf), 0.02)
    deblur = partial(
        pnpfast.deblur,
        f,
        psf,
        noise=0.02,
        data_range=(0, 1),
        start=0,
        saturation=None,
        method=pnpfast.GradientDescent(),
        regularizer=pnpfast.HuberTV(TV_WEIGHT, TV_EPSILON),
        stop=None,
        backend=select_backend_name(device),
    )
    workloads: dict[str, Workload] = {
        "set-up": partial(deblur, max_iterations=0),
        "pnpfast": partial(deblur, max_iterations=step_count),
    }
    start = f.new_zeros(1, 1, padded_side, padded_side)
    baseline_steps = min(step_count, MAX_BASELINE_STEPS)
    expected_energy = deblur(max_iterations=baseline_steps).energy[-1].item()
    blurs = {
        "separable_blur": baselines.create_separable_blur(f.new_tensor(psf)),
        "fft_blur": baselines.create_fft_blur(f.new_tensor(psf), start.shape[2:]),
    }
    for name, blur in blurs.items():
        baseline = partial(baselines.run_backtracking_descent, f, start, blur, TV_WEIGHT, TV_EPSILON, baseline_steps)
        torch.testing.assert_close(baseline().energy, expected_energy, rtol=2e-3, atol=0)
        workloads[f"eager, {name}"] = baseline
    if include_compiled:
        workloads["torch.compile"] = repeat_workload(_compile_reference_step(side, device), baseline_steps, device)

    durations = run_benchmark(workloads, device, round_count=5, warmup_count=2)
    setup_seconds = median(durations.pop("set-up"))
    reference = summarize_durations([seconds - setup_seconds for seconds in durations.pop("pnpfast")], step_count)
    yield {"iteration": "pnpfast", "side": side, **reference}
    for name, seconds in durations.items():
        summary = summarize_durations(seconds, baseline_steps)
        yield {"iteration": name, "side": side, **summary, "times ours": round(summary["ms"] / reference["ms"], 1)}


def profile_kernels(height: int, width: int, device: torch.device, row_count: int = 25) -> Rows:
    """Report the device time of one default deblur: the total, then the `row_count` most expensive kernels."""
    f = simulate_shake(create_scene(3, height, width, device), "reflect")
    deblur = partial(pnpfast.deblur, f, SHAKE_PSF, backend=select_backend_name(device))
    for _ in range(2):
        deblur()
    with torch.profiler.profile() as profiler:
        deblur()
    kernels = [event for event in profiler.key_averages() if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda event: -event.device_time_total)
    groups = [("all", kernels), *((event.key[:160], [event]) for event in kernels[:row_count])]
    for name, events in groups:
        milliseconds = round(sum(event.device_time_total for event in events) / 1000, 3)
        yield {"kernel": name, "launches": sum(event.count for event in events), "ms": milliseconds}


def measure_tasks(height: int, width: int, device: torch.device, round_count: int, warmup_count: int = 1) -> Rows:
    """Time default solves of a colour image. It is already on `device`, except in the row that says NumPy."""
    truth = create_scene(3, height, width, device)
    f = simulate_shake(truth, "reflect")
    downsampled = apply_operator(pnpfast.Downsample(4), truth)
    known = torch.rand_like(f[0, 0]) < 0.5
    host_array = f[0].permute(1, 2, 0).contiguous().cpu().numpy()
    saturated = f.clamp(max=0.8)
    generator = np.random.default_rng(0)
    backend = select_backend_name(device)
    deblur = partial(pnpfast.deblur, backend=backend)
    size = [height, width]

    compared: dict[str, Workload] = {
        "deblur": lambda: deblur(f, SHAKE_PSF),
        "DPIR": partial(baselines.run_dpir, f, f.new_tensor(SHAKE_PSF), NOISE, baselines.create_drunet(device)),
    }
    durations = run_benchmark(compared, device, round_count, warmup_count)
    ratio = round(median(durations["DPIR"]) / median(durations["deblur"]), 1)
    step_count = int(deblur(f, SHAKE_PSF).iterations)
    yield {"task": "deblur", "size": size, **summarize_durations(durations["deblur"]), "steps": step_count}
    yield {"task": "DPIR", "size": size, **summarize_durations(durations["DPIR"]), "times ours": ratio}

    variants: dict[str, Workload] = {
        "deblur, grey": lambda: deblur(f[:, :1], SHAKE_PSF),
        "deblur, 2 steps": lambda: deblur(f, SHAKE_PSF, method=pnpfast.Anneal(2)),
        "deblur, new PSF each time": lambda: deblur(f, create_shake_psf(25, generator)),
        "deblur, NumPy": lambda: deblur(host_array, SHAKE_PSF, device=device),
        "deblur, saturated": lambda: deblur(saturated, SHAKE_PSF),
        "deblur, wrapped": lambda: deblur(f, SHAKE_PSF, boundary="wrap"),
        "upscale 4× to this size": lambda: pnpfast.upscale(downsampled, 4, backend=backend),
        "inpaint": lambda: pnpfast.inpaint(f, known, backend=backend),
    }
    for name, workload in variants.items():
        durations = run_benchmark({name: workload}, device, round_count, warmup_count)
        yield {"task": name, "size": size, **summarize_durations(durations[name])}
