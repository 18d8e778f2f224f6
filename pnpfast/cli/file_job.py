"""One input file, from reading it to writing its result. An error fails only this input."""

__lazy_modules__ = ["pnpfast.cli.plot"]

import errno
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import io
from ..core.memory import get_max_decode_bytes
from ..io import registry
from ..io.atomic import replace_atomically
from ..io.chunks import Pixels, wrap_in_dask
from ..solver.statistics import SolveStatistics
from ..tiling.eager import merge_statistics
from ..tiling.grid import TileIndex
from .checkpoint import ResumeRecord, TileStore, has_tiles, prepare_tile_directory, remove_tiles
from .estimated_psfs import create_psf_image
from .executors import SolveFuture, SolveMetrics, SolveQueue
from .image_job import ImageJob
from .jobs import Job
from .locks import lock_output
from .messages import WriteError, convert_write_errors
from .plot import save_plot
from .progress import Progress
from .protection import write_output
from .provenance import describe_solve
from .solve_setup import SolveSetup

_DISK_FULL_MESSAGE = re.compile(r"\d requested and \d+ written|Not enough space on disk")
"""The messages of NumPy and Astropy, which set no errno."""


class DiskFullError(Exception):
    """Ends the run, since every later result would be lost too."""


def _is_disk_full(error: BaseException | None) -> bool:
    if isinstance(error, WriteError):
        error = error.__cause__
    if not isinstance(error, OSError):
        return False
    return error.errno in (errno.ENOSPC, errno.EDQUOT) or bool(_DISK_FULL_MESSAGE.search(str(error)))


def _estimate_reserved_bytes(images: list[io.ImageData], target: Path, factor: int, is_cropped: bool) -> int:
    """Return the peak bytes of this input, the next input and the result. A result written in blocks takes none."""
    file_format = registry.require_format(target)
    loads_result = not is_cropped and (not file_format.writes_blocks or len(images) > 1)
    reserved_bytes = 0
    for image in images:
        pixels = image.pixels
        loaded_count = pixels.size if isinstance(pixels, np.ndarray) else prod(pixels.chunksize)
        reserved_bytes += 3 * pixels.itemsize * loaded_count
        if loads_result:
            bytes_per_value = 3 * pixels.itemsize if file_format.is_photo else 8
            reserved_bytes += pixels.size * factor**2 * bytes_per_value
    return reserved_bytes


@dataclass
class _ImageState:
    """The finished tiles of one image."""

    job: ImageJob
    store: TileStore | None = None  # None if the image is solved whole
    solution: NDArray | None = None  # of an image that is solved whole
    metrics: dict[TileIndex, SolveMetrics] = field(default_factory=dict)

    def get_solution(self) -> Pixels:
        return self.solution if self.store is None else wrap_in_dask(self.store, self.store.chunks)

    def compute_statistics(self) -> SolveStatistics:
        grid = self.job.grid
        tile_statistics = [self.metrics[tile].statistics for tile in grid.tiles]
        return merge_statistics(grid, tile_statistics) if grid.cut_axes else tile_statistics[0]


class FileJob:
    """Restores one input: call `read_input`, `prepare_output` and `submit_tiles`, each within `catch_errors`.

    The output is written when the last tile arrives.
    """

    def __init__(self, job: Job, setup: SolveSetup, record: ResumeRecord, progress: Progress, lock: ExitStack) -> None:
        """`lock` holds the output's lock, from `prepare_output` until this input is finished or has failed."""
        self.has_failed = False
        self._job = job
        self._setup = setup
        self._record = record
        self._progress = progress
        self._lock = lock
        self._states: list[_ImageState] = []
        self._notes: list[str] = []
        self._read_seconds = 0.0
        self._is_written = False

    @property
    def image_jobs(self) -> list[ImageJob]:
        """One per image of the file, from `read_input` until this input is finished or has failed."""
        return [state.job for state in self._states]

    @property
    def _tile_count(self) -> int:
        return sum(len(state.job.grid.tiles) for state in self._states)

    @property
    def _unsolved_fraction(self) -> float:
        solved_count = sum(len(state.metrics) for state in self._states)
        return (self._tile_count - solved_count) / self._tile_count

    def _release(self) -> None:
        self._states = []
        self._lock.close()

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Report any exception as the failure of this input. If the disk is full, then raise `DiskFullError`."""
        try:
            yield
        except DiskFullError:
            raise
        except Exception as error:  # a decoder or a worker may raise anything
            self.has_failed = True
            self._release()
            stale_output = self._job.target.exists() and not self._is_written
            self._progress.fail(self._job, str(error) or type(error).__name__, stale_output)
            if _is_disk_full(error):
                raise DiskFullError from error

    def report_resumed(self, entry: dict[str, Any]) -> None:
        """Report the `entry` of an earlier run, and remove the tiles that an interrupted run left."""
        if has_tiles(self._job.target):
            with lock_output(self._job.target):
                remove_tiles(self._job.target)
        self._progress.add_resumed(self._job, entry)

    def read_input(self) -> None:
        """Read the input, plan its tiles, and check that the output format can store the result."""
        start = time.perf_counter()
        job, settings = self._job, self._setup.settings
        images = io.read_images(job.source, get_max_decode_bytes(settings.memory), settings.axes)
        measurements = self._setup.measurements.load_all(job.source, images)
        factor = settings.factor
        reserved_bytes = _estimate_reserved_bytes(images, job.target, factor, settings.crop is not None)
        self._states = [
            _ImageState(ImageJob(image, measurement, self._setup, reserved_bytes))
            for image, measurement in zip(images, measurements, strict=True)
        ]
        io.check_writable(images, job.target, factor, self.image_jobs[0].origin, settings.dtype)
        self._notes = list(dict.fromkeys(note for measurement in measurements for note in measurement.notes))
        self._read_seconds = time.perf_counter() - start

    def prepare_output(self) -> None:
        """Lock the output, load the metrics of saved tiles, and check the free disk space."""
        self._lock.enter_context(lock_output(self._job.target))
        directory = prepare_tile_directory(self._job.target, self._record.key)
        for index, state in enumerate(self._states):
            grid = state.job.grid
            if grid.cut_axes:
                state.store = TileStore(directory / str(index), grid)
                state.metrics = {tile: metrics for tile in grid.tiles if (metrics := state.store.load_metrics(tile))}
        self._progress.skip(self._job, 1 - self._unsolved_fraction)
        if any(state.store for state in self._states):
            self._check_disk_space()

    def _check_disk_space(self) -> None:
        result_bytes = TileStore.dtype.itemsize * sum(image_job.value_count for image_job in self.image_jobs)
        required_bytes = result_bytes * (1 + self._unsolved_fraction)
        free_bytes = shutil.disk_usage(self._job.target.parent).free
        if required_bytes > free_bytes:
            raise ValueError(
                f"its tiles and result need about {required_bytes / 1e9:.3g} GB of disk, "
                f"but {free_bytes / 1e9:.3g} GB is free"
            )

    def submit_tiles(self, queue: SolveQueue) -> None:
        """Submit each tile that is not saved yet. If there is none, write the output."""
        if not self._unsolved_fraction:
            self._finish()
        for state in self._states:
            for tile in state.job.grid.tiles:
                if not self.has_failed and tile not in state.metrics:
                    queue.submit(state.job.problem.create_subproblem(tile), partial(self._receive_tile, state, tile))

    def receive_from_batch(self, solution: NDArray, metrics: SolveMetrics, batch_size: int) -> None:
        """Write the output of an input with one untiled image, which was solved in a batch of `batch_size` inputs."""
        (state,) = self._states
        (tile,) = state.job.grid.tiles
        self._add_tile(state, tile, solution, metrics, batch_size)

    def _receive_tile(self, state: _ImageState, tile: TileIndex, future: SolveFuture) -> None:
        if not self.has_failed:
            with self.catch_errors():
                self._add_tile(state, tile, *future.result())

    def _add_tile(
        self, state: _ImageState, tile: TileIndex, solution: NDArray, metrics: SolveMetrics, batch_size: int = 1
    ) -> None:
        if state.store is None:
            state.solution = solution
        else:
            with convert_write_errors(self._job.target):
                state.store.save(tile, solution, metrics)
        state.metrics[tile] = metrics
        self._progress.advance(self._job, 1 / self._tile_count)
        if not self._unsolved_fraction:
            self._finish(batch_size)

    def _write_outputs(self, energy: NDArray) -> float:
        """Write the result and its plot and PSF, and return the clipped fraction. If one fails, none is replaced."""
        job, settings = self._job, self._setup.settings
        solutions = [state.get_solution() for state in self._states]
        with ExitStack() as pending:
            if settings.plot:
                pending.enter_context(convert_write_errors(job.plot_path))
                temporary_path = pending.enter_context(replace_atomically(job.plot_path))
                save_plot(temporary_path, job.source.name, self.image_jobs[0], solutions[0], energy)
            if settings.save_psf:
                pending.enter_context(convert_write_errors(job.psf_path))
                temporary_path = pending.enter_context(replace_atomically(job.psf_path))
                psf_images = (create_psf_image(image_job.psfs) for image_job in self.image_jobs)
                registry.TIFF.import_writer().write_images(temporary_path, *psf_images)
            results = (
                replace(
                    image_job.create_result(solution), provenance=describe_solve(settings, image_job.psfs, self._notes)
                )
                for image_job, solution in zip(self.image_jobs, solutions, strict=True)
            )
            clipped_fraction = write_output(job.target, *results, source=job.source, dtype=settings.dtype)
            self._is_written = True
        return clipped_fraction

    def _finish(self, batch_size: int = 1) -> None:
        """Write the outputs and the resume record, and report the input as finished."""
        start = time.perf_counter()
        statistics = [state.compute_statistics() for state in self._states]
        clipped_fraction = self._write_outputs(statistics[0].energy)
        write_seconds = time.perf_counter() - start

        solver_seconds = sum(metrics.seconds for state in self._states for metrics in state.metrics.values())
        parts = [
            image_statistics.to_json(bool(image_job.grid.batch_axes)) | {"tiles": len(image_job.grid.tiles)}
            for image_job, image_statistics in zip(self.image_jobs, statistics, strict=True)
        ]
        entry = {
            "clipped": clipped_fraction,
            **parts[0],
            "batch": batch_size,
            "notes": self._notes,
            "settings": self._setup.settings.to_dict() | {"spacing": self.image_jobs[0].options.spacing},
            "solver_seconds": solver_seconds,
            "seconds": self._read_seconds + solver_seconds + write_seconds,
        }
        if len(parts) > 1:
            entry["parts"] = parts
        self._record.save(entry)
        remove_tiles(self._job.target)
        self._release()
        statuses = [status for image_statistics in statistics for status in image_statistics.statuses]
        self._progress.finish(self._job, entry, sorted({status.warning for status in statuses if status.warning}))
