"""Groups consecutive small images of the same shape, operator and options into one solve."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..tiling.subproblems import Subproblem
from .executors import SolveFuture, SolveMetrics, SolveQueue
from .file_job import FileJob
from .solve_setup import SolveSetup

MAX_BATCH_VALUES = {"cpu": 1 << 17, "cuda": 1 << 24}
"""By device type. A larger batch is no faster."""


class _Member(NamedTuple):
    file_job: FileJob
    needs_result: bool


class Batcher:
    """Submits inputs to a queue: small ones in batches, and the others tile by tile."""

    def __init__(self, queue: SolveQueue, setup: SolveSetup) -> None:
        self._queue = queue
        self._setup = setup
        self._batch_key: Hashable = None
        self._members: list[_Member] = []

    def _get_max_batch_size(self, file_job: FileJob) -> float:
        image_job, *other_image_jobs = file_job.image_jobs
        grid = image_job.grid
        if other_image_jobs or grid.cut_axes or "B" in grid.axes or self._setup.settings.crop:
            return 1
        max_by_speed = MAX_BATCH_VALUES.get(grid.device.type, 0) // image_job.value_count
        max_by_memory = self._setup.create_budget().target_bytes // grid.peak_bytes
        return min(max_by_speed, max_by_memory)

    def add(self, file_job: FileJob, needs_result: bool) -> None:
        """Add an input that has been read.

        One that is already done has `needs_result=False`. It only fills its position, so that the other members of its
        batch get the same results as in an uninterrupted run.
        """
        image_job = file_job.image_jobs[0]
        max_size = self._get_max_batch_size(file_job)
        batch_key = None
        if max_size > 1:
            batch_key = (
                image_job.data.shape,
                image_job.grid.axes,
                image_job.operator.cache_key,
                repr(image_job.options),
            )
        if batch_key != self._batch_key:
            self.flush()
        self._batch_key = batch_key
        self._members.append(_Member(file_job, needs_result))
        if len(self._members) >= max_size:
            self.flush()

    def flush(self) -> None:
        """Submit the current batch, even if it is not full."""
        members, self._members = self._members, []
        if len(members) == 1 or not any(member.needs_result for member in members):
            self._submit_separately(members)
            return
        image_jobs = [member.file_job.image_jobs[0] for member in members]
        subproblems = [image_job.problem.create_subproblem(image_job.grid.tiles[0]) for image_job in image_jobs]
        first = subproblems[0]
        options = replace(first.options, axes="B" + image_jobs[0].grid.axes)
        batch = Subproblem(np.stack([subproblem.f for subproblem in subproblems]), first.operator, options)
        self._queue.submit(batch, partial(self._receive_batch, members))

    def _submit_separately(self, members: list[_Member]) -> None:
        for file_job, needs_result in members:
            if needs_result:
                with file_job.catch_errors():
                    file_job.submit_tiles(self._queue)

    def _receive_batch(self, members: list[_Member], future: SolveFuture) -> None:
        if future.cancelled() or future.exception():  # separate solves show which input caused the error
            self._submit_separately(members)
            return
        solutions, (statistics, seconds) = future.result()
        images_per_input = len(statistics.statuses) // len(members)  # more than one for a stack
        for index, (file_job, needs_result) in enumerate(members):
            if needs_result:
                with file_job.catch_errors():
                    images = slice(index * images_per_input, (index + 1) * images_per_input)
                    metrics = SolveMetrics(statistics.select_images(images), seconds / len(members))
                    file_job.receive_from_batch(solutions[index], metrics, len(members))
