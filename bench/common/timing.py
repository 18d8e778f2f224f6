"""Interleaved timing of several workloads, and summaries of their durations."""

from collections.abc import Callable, Mapping
from statistics import median

import torch

from pnpfast.evaluation.timing import time_call
from pnpfast.solver.cuda_graph import GraphReplay

Workload = Callable[[], object]


def measure_seconds(workload: Workload, device: torch.device) -> float:
    return time_call(workload, device)[1]


def run_benchmark(
    workloads: Mapping[str, Workload], device: torch.device, round_count: int, warmup_count: int = 1
) -> dict[str, list[float]]:
    """Return each workload's seconds per round. A round runs each once; `warmup_count` rounds are discarded first."""
    durations: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(warmup_count + round_count):
        for name, workload in workloads.items():
            durations[name].append(measure_seconds(workload, device))
    return {name: seconds[warmup_count:] for name, seconds in durations.items()}


def repeat_workload(workload: Workload, call_count: int, device: torch.device) -> Workload:
    """Combine `call_count` calls. On CUDA they replay as one graph after the first run, which excludes launch costs."""

    def run_calls() -> None:
        for _ in range(call_count):
            workload()

    if device.type != "cuda":
        return run_calls
    replay = GraphReplay(device)
    return lambda: replay(run_calls)


def to_milliseconds(seconds: float) -> float:
    """Convert to milliseconds, with four significant digits."""
    return float(f"{1000 * seconds:.4g}")


def summarize_durations(seconds: list[float], call_count: int = 1) -> dict[str, float]:
    """Return the median, minimum and maximum per call, where each of `seconds` covers `call_count` calls."""
    statistics = {"ms": median(seconds), "min ms": min(seconds), "max ms": max(seconds)}
    return {name: to_milliseconds(value / call_count) for name, value in statistics.items()}
