"""The progress bar, the printed summary and the entries of the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ..solver.statistics import SolveStatistics
from .checkpoint import stat_files
from .jobs import Job, Plan, describe_skipped
from .messages import print_error, print_message

MAX_LISTED_FAILURES = 10


def _get_input_bytes(job: Job) -> int:
    return sum(status.st_size for path in job.source_files for status in stat_files(path)) or 1


def _describe_estimates(statistics: SolveStatistics) -> list[str]:
    """The noise model, the model error and the outliers. A level is the median over the images and channels."""
    details = [f"noise {np.median(statistics.noise):.3g}"]
    if floors := [model.background for model in statistics.photons if model]:
        details.append(f"photon noise above a floor of {np.median(np.array(floors, float)):.4g}")
    if model_error := np.median(statistics.model_error):
        details.append(f"model error {model_error:.3g}")
    if excluded_count := statistics.excluded.sum():
        details.append(f"{excluded_count} outlier values excluded")
    return details


def _format_summary(entry: dict[str, Any], warnings: Sequence[str]) -> str:
    details = [*_describe_estimates(SolveStatistics.from_json(entry)), f"{entry['seconds']:.1f} s"]
    counts = {"files": len(entry["files"]), "images": len(entry.get("parts", [])), "tiles": entry["tiles"]}
    details += [f"{count} {noun}" for noun, count in counts.items() if count > 1]
    if percentage := 100 * entry["clipped"]:
        details.append(
            f"{percentage:.2g}% of values clipped to the integer range (a .tif with --dtype float32 keeps them)"
        )
    details += [*warnings, *entry["notes"]]
    return f"{entry['input']} -> {entry['output']}: {', '.join(details)}"


class Progress:
    """The bar shows only on a terminal. An input is weighted by its size on disk, and advances tile by tile."""

    def __init__(self, plan: Plan) -> None:
        self._entries: dict[Job, dict[str, Any]] = {}
        self._jobs = [*plan.jobs, *plan.errors]
        self._skipped = plan.skipped
        self._sizes = {job: _get_input_bytes(job) for job in self._jobs}
        self._remaining_shares = dict.fromkeys(self._jobs, 1.0)
        self._bar = tqdm(
            desc=self._format_count(),
            total=sum(self._sizes.values()) + 1,
            bar_format="{percentage:3.0f}%|{bar}| {desc}, {elapsed} so far, {remaining} left",
            smoothing=0,
            leave=False,
            disable=None,
        )
        for job, message in plan.errors.items():
            self.fail(job, message)

    def _format_count(self) -> str:
        return f"{len(self._entries)} of {len(self._jobs)} files"

    def advance(self, job: Job, fraction: float) -> None:
        """Count a further `fraction` of `job` as done."""
        self._remaining_shares[job] -= fraction
        self._bar.update(fraction * self._sizes[job])

    def skip(self, job: Job, fraction: float) -> None:
        """Remove `fraction` of `job` from the total, so that resumed work does not inflate the estimated speed."""
        self._remaining_shares[job] -= fraction
        self._bar.total = (self._bar.total or 0) - fraction * self._sizes[job]

    def _add_entry(self, job: Job, fields: dict[str, Any]) -> dict[str, Any]:
        paths = {"input": str(job.source), "files": list(map(str, job.source_files)), "output": str(job.target)}
        self._entries[job] = paths | fields
        self.skip(job, self._remaining_shares[job])
        self._bar.set_description_str(self._format_count(), refresh=False)
        return self._entries[job]

    def finish(self, job: Job, fields: dict[str, Any], warnings: Sequence[str]) -> None:
        """Record the report `fields` of a finished job, and print its summary with the solver's `warnings`."""
        entry = self._add_entry(job, fields | {"resumed": False})
        print_message(_format_summary(entry, warnings))

    def add_resumed(self, job: Job, fields: dict[str, Any]) -> None:
        """Record the report `fields` of a job that an earlier run finished."""
        self._add_entry(job, fields | {"resumed": True})

    def fail(self, job: Job, message: str, stale_output: bool = False) -> None:
        """Record and print an error. `stale_output` says that `job.target` exists from an earlier run."""
        self._add_entry(job, {"error": message})
        prefix = "" if message.startswith(f"cannot read {job.source}:") else f"{job.source}: "
        print_error(prefix + message + (f" ({job.target} is from an earlier run)" if stale_output else ""))

    def close(self) -> list[dict[str, Any]]:
        """Print the summary, and return the report's entry for each input."""
        for job in set(self._jobs) - set(self._entries):
            self._add_entry(job, {"error": "the run ended before it"})
        self._bar.close()
        entries = [self._entries[job] for job in self._jobs]
        if resumed_count := sum(entry.get("resumed", 0) for entry in entries):
            print_message(f"{resumed_count} of {len(entries)} inputs were already done, with the same settings")
        if self._skipped:
            print_error(describe_skipped(self._skipped))
        failed = [entry["input"] for entry in entries if "error" in entry]
        if failed and len(entries) > 1:
            ellipsis = ", …" if len(failed) > MAX_LISTED_FAILURES else ""
            print_error(f"not done: {', '.join(failed[:MAX_LISTED_FAILURES])}{ellipsis}")
            print_error(f"{len(failed)} of {len(entries)} inputs failed")
        return entries
