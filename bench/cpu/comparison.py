"""Runs several methods on one problem, interleaved, and reports each one's time, memory and PSNR."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pnpfast.core.memory import trim_heap
from pnpfast.evaluation.metrics import compute_psnr
from pnpfast.evaluation.timing import time_call

from ..common.backends import CPU
from ..common.report import Row, Rows
from ..common.timing import measure_seconds, summarize_durations, to_milliseconds

TIME_BUDGET_SECONDS = 5.0
"""A method that has run for this long is not timed again."""


class Entry(NamedTuple):
    workload: Callable[[], Any]
    truth: Tensor | None = None  # None if the result is not scored
    timed_fraction: float = 1.0  # the fraction of a solve that `workload` runs; its time is divided by this


class _FirstCall(NamedTuple):
    seconds: float
    columns: Row


def _read_memory_bytes(field: str) -> int:
    kibibytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return 1024 * int(kibibytes)


def _compute_batch_psnr(images: Any, truths: Tensor) -> float:
    """The mean over the first axis, with the result clipped to 0 to 1."""
    clipped = torch.as_tensor(images).detach().reshape(truths.shape).clamp(0, 1)
    return fmean(map(compute_psnr, clipped.numpy(), truths.numpy()))


def _measure_first_call(entry: Entry) -> _FirstCall:
    """Measure its time, the rise of the process's peak resident memory, and its PSNR."""
    trim_heap()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    initial_bytes = _read_memory_bytes("VmRSS")
    result, seconds = time_call(entry.workload, CPU)
    added_bytes = _read_memory_bytes("VmHWM") - initial_bytes
    columns = {"first ms": to_milliseconds(seconds / entry.timed_fraction), "MB": round(added_bytes / 1e6)}
    if entry.truth is not None:
        columns["dB"] = round(_compute_batch_psnr(result, entry.truth), 2)
    return _FirstCall(seconds, columns)


def create_entries(workloads: Mapping[str, Callable[[], Any]], truth: Tensor | None = None) -> dict[str, Entry]:
    return {name: Entry(workload, truth) for name, workload in workloads.items()}


def compare_methods(case: str, entries: Mapping[str, Entry], round_count: int = 5) -> Rows:
    """Yield a row per entry. Its first call counts towards the median only if that alone exceeds the time budget."""
    first_calls = {name: _measure_first_call(entry) for name, entry in entries.items()}
    durations: dict[str, list[float]] = {name: [] for name in entries}
    for _ in range(round_count):
        for name, entry in entries.items():
            if first_calls[name].seconds + sum(durations[name]) < TIME_BUDGET_SECONDS:
                durations[name].append(measure_seconds(entry.workload, CPU))
    reference_seconds = None
    for name, entry in entries.items():
        measured = durations[name] or [first_calls[name].seconds]
        seconds = [duration / entry.timed_fraction for duration in measured]
        reference_seconds = reference_seconds or median(seconds)
        ratio = float(f"{median(seconds) / reference_seconds:.3g}")
        row = {"case": case, "method": name, **summarize_durations(seconds), "runs": len(seconds)}
        yield row | {"× the first": ratio} | first_calls[name].columns
