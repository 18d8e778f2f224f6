"""Runs one task over files and directories, skips finished inputs, and writes the report."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..core.extras import import_extra
from .batcher import Batcher
from .checkpoint import ResumeRecord, compute_digest, compute_stamp, write_json
from .executors import SolveQueue, open_queue
from .file_job import DiskFullError, FileJob
from .jobs import Job, Plan, create_plan
from .locks import lock_output, lock_output_directory
from .messages import print_error
from .progress import Progress
from .settings import RunSettings
from .solve_setup import SolveSetup

REPORT_FORMAT = 1

GROUP_SIZE = 32
"""Batches form within groups of this many inputs, finished or not, so that a resumed run forms the same batches."""


def _process_jobs(plan: Plan, setup: SolveSetup, queue: SolveQueue, progress: Progress, locks: ExitStack) -> None:
    """`locks` releases the locks of the inputs that are unfinished when the run ends."""
    run_identity = [version("pnpfast"), setup.settings.to_dict(), setup.device.type, setup.compute_weights_digest()]
    batcher = Batcher(queue, setup)

    def create_record(job: Job) -> ResumeRecord:
        paths = (*job.source_files, *job.companion_files)
        stamps = [(path.resolve(), compute_stamp(path)) for path in paths if path.exists()]
        outputs = [job.target, *job.list_side_outputs(setup.settings)]
        return ResumeRecord(plan.output_directory, outputs, compute_digest(run_identity, stamps))

    for start in range(0, len(plan.jobs), GROUP_SIZE):
        records = {job: create_record(job) for job in plan.jobs[start : start + GROUP_SIZE]}
        finished_entries = {job: entry for job, record in records.items() if (entry := record.load())}
        is_group_finished = len(finished_entries) == len(records)
        for job, record in records.items():
            file_job = FileJob(job, setup, record, progress, locks.enter_context(ExitStack()))
            entry = finished_entries.get(job)
            if entry:
                with file_job.catch_errors():
                    file_job.report_resumed(entry)
                if is_group_finished or entry["tiles"] > 1:  # it shares no batch with an unfinished input
                    batcher.flush()
                    continue
            if setup.settings.estimates_psf and not setup.is_remote:
                queue.drain()  # the estimation and a solve would contend for the same device
            with file_job.catch_errors():
                file_job.read_input()
                if not entry:
                    file_job.prepare_output()
            if not file_job.has_failed:
                batcher.add(file_job, needs_result=not entry)
        batcher.flush()
    queue.drain()


def _write_report(path: Path, plan: Plan, entries: list[dict[str, Any]]) -> None:
    skipped = [{"path": str(skipped_path), "reason": reason} for skipped_path, reason in plan.skipped.items()]
    content = {"format": REPORT_FORMAT, "version": version("pnpfast"), "images": entries, "skipped": skipped}
    with lock_output(path, wait=True):
        write_json(path, content, indent=1)


def run_batch(
    inputs: Sequence[Path],
    output: str,
    settings: RunSettings,
    suffix: str | None,
    report: Path | None,
    scheduler: str | None,
) -> int:
    """Restore the files and directories `inputs`, and return the exit status: 1 if any input failed, else 0.

    `output` is the `-o` argument as typed. `suffix`, `report` and `scheduler` are those of `--format`, `--report` and
    `--scheduler`. Raises ValueError for a usage error, before anything is written.
    """
    if settings.plot:
        import_extra("matplotlib", "--plot", "plot")
    setup = SolveSetup(settings, is_remote=bool(scheduler))
    plan = create_plan(inputs, output, suffix, report, settings)
    with ExitStack() as locks, open_queue(setup, scheduler) as queue:
        if plan.output_directory:
            locks.enter_context(lock_output_directory(plan.output_directory))
        progress = Progress(plan)
        try:
            _process_jobs(plan, setup, queue, progress, locks)
        except DiskFullError:
            print_error("the disk is full: free some space, and repeat the command to resume")
        entries = progress.close()
        if report:
            _write_report(report, plan, entries)
    return int(any("error" in entry for entry in entries))
