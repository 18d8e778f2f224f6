"""Everything that needs a GPU, in under ten minutes, with no network, no outside data and no C++ build."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import torch

from .common import kernel_benchmarks, solver_benchmarks
from .common.report import Report, Row, Rows

REPOSITORY_ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu"]
KERNEL_TESTS = "tests/kernels"
TESTS = [KERNEL_TESTS, "tests/operators", "tests/descent", "tests/solver"]

# Without torch's caching allocator each array is a separate allocation, so every out-of-bounds access is detected.
# Only torch's own kernels are excluded, so a new or renamed kernel of ours is always checked.
SANITIZER = [
    *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
    *("compute-sanitizer", "--error-exitcode=1", "--kernel-name-exclude", "kernel_substring=native"),
]


def _run_check(name: str, command: list[str]) -> Row:
    start = time.monotonic()
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, text=True, capture_output=True, check=False)
    has_passed = process.returncode == 0
    if not has_passed:
        print(process.stdout[-6000:], process.stderr[-2000:], flush=True)
    summary = [line for line in process.stdout.splitlines() if " passed" in line or "SUMMARY" in line]
    return {"check": name, "passed": has_passed, "summary": summary, "seconds": round(time.monotonic() - start)}


def run_checks(rehearse: bool) -> Rows:
    """Run each test directory and each sanitizer tool in its own process, so that kernels compile in parallel."""
    if rehearse:
        commands = {"collection": [*PYTEST, *TESTS, "--collect-only"], "tests": [*PYTEST, "tests/descent"]}
    else:
        commands = {path: [*PYTEST, path] for path in TESTS}
        commands |= {tool: [*SANITIZER, f"--tool={tool}", *PYTEST, KERNEL_TESTS] for tool in ("memcheck", "racecheck")}
    with ThreadPoolExecutor(len(commands)) as pool:
        yield from pool.map(_run_check, commands, commands.values())


def run_benchmarks(device: torch.device) -> Rows:
    """On the CPU, which is a rehearsal, the sizes are small."""
    is_rehearsal = device.type == "cpu"
    small_side, large_side = (32, 64) if is_rehearsal else (256, 4096)
    step_count = 200 if is_rehearsal else 500
    frame_sizes = [(32, 48)] if is_rehearsal else [(2160, 3840), (512, 512)]
    for height, width in frame_sizes:
        yield from solver_benchmarks.measure_tasks(height, width, device, round_count=5, warmup_count=2)
    yield from solver_benchmarks.profile_kernels(*frame_sizes[0], device)
    yield kernel_benchmarks.count_memory_traffic(large_side, device)
    yield from kernel_benchmarks.measure_bandwidth(large_side, device)
    yield from solver_benchmarks.measure_iteration(large_side, step_count // 5, device, include_compiled=True)
    yield from solver_benchmarks.measure_iteration(small_side, step_count, device, include_compiled=True)


@click.command()
@click.option("-o", "--output", type=Path, default="runs/gpu.json", show_default=True)
@click.option("--only", type=click.Choice(["checks", "benchmarks"]), help="Run one of the two parts.")
@click.option("--rehearse", is_flag=True, help="Run on the CPU, at small sizes, without compute-sanitizer.")
def main(output: Path, only: str | None, rehearse: bool) -> None:
    """Run the GPU tests, then the benchmarks, and write each result to one JSON file as it finishes."""
    if not (rehearse or torch.cuda.is_available()):
        raise click.UsageError("no CUDA device is available: pass --rehearse to run the command on the CPU")
    device = torch.device("cpu" if rehearse else "cuda:0")
    parts = {"checks": run_checks(rehearse), "benchmarks": run_benchmarks(device)}
    report = Report(output, device)
    failure_count = 0
    for name in [only] if only else parts:
        for row in parts[name]:
            report.add_row(row)
            failure_count += not row.get("passed", True)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
