"""Checks that a run which is killed and resumed writes the same bytes as an uninterrupted one."""

import subprocess
import time
from pathlib import Path

import numpy as np
import zarr

from pnpfast.io.atomic import HIDDEN_PREFIX

from ..common.backends import CPU
from ..common.report import Rows
from ..common.timing import measure_seconds
from .workspace import Workspace, create_blurred_image

MEMORY_FLAGS = ("--memory", "700MB")
POLL_SECONDS = 0.02


def _list_files(root: Path) -> set[Path]:
    return {(directory / name).relative_to(root) for directory, _, names in root.walk() for name in names}


def _read_outputs(root: Path) -> dict[Path, bytes]:
    """The resume records are excluded, as they contain timestamps."""
    return {path: (root / path).read_bytes() for path in _list_files(root) if path.parts[0] != HIDDEN_PREFIX}


def _run_and_kill(command: list[str], output_directory: Path, delay_seconds: float) -> int:
    """Kill `command` `delay_seconds` after it first changes `output_directory`. Its status is negative if it was."""
    initial_files = _list_files(output_directory)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and _list_files(output_directory) == initial_files:
            time.sleep(POLL_SECONDS)
        time.sleep(delay_seconds)
        process.kill()
    return process.returncode


def check_resume(workspace: Workspace) -> Rows:
    """Restore 40 small images and a tiled one, and kill each attempt at a random time until one finishes."""
    workspace.write_small_images(40, 64)
    large_image = create_blurred_image(1, workspace.scale_length(1000), workspace.scale_length(1500))
    zarr.create_array(workspace.directory / "in/020.zarr", data=large_image)
    reference_command = workspace.prepare_command("in", "reference", *MEMORY_FLAGS)
    max_delay_seconds = measure_seconds(lambda: subprocess.check_output(reference_command), CPU) / 8

    command = workspace.prepare_command("in", "resumed", *MEMORY_FLAGS)
    resumed_directory = workspace.directory / "resumed"
    rng = np.random.default_rng(0)
    kill_count = 0
    while (status := _run_and_kill(command, resumed_directory, rng.uniform(0, max_delay_seconds))) < 0:
        kill_count += 1
    expected = _read_outputs(workspace.directory / "reference")
    actual = _read_outputs(resumed_directory)
    differing = sorted(str(path) for path in expected | actual if expected.get(path) != actual.get(path))
    row = {"kills": kill_count, "status": status, "files": len(expected), "the same bytes": not differing}
    yield row | {"differing files": differing, "passed": not differing and status == 0}
