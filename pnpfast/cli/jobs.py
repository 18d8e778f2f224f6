"""Pairs each input with its output."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from .. import io
from ..io import registry
from .discovery import is_plain_directory, scan_directory
from .inputs import list_companion_paths
from .protection import check_outputs
from .settings import RunSettings


@dataclass(frozen=True)
class Job:
    """One input and the path of its result."""

    source: Path
    target: Path
    source_files: tuple[Path, ...] = ()  # all files of the input: several for a multi-file set
    companion_files: tuple[Path, ...] = ()  # those of its PSF, mask and denoiser

    @property
    def plot_path(self) -> Path:
        """The file that `--plot` writes."""
        return self.target.with_name(f"{self.target.name}.plot.png")

    @property
    def psf_path(self) -> Path:
        """The file that `--save-psf` writes."""
        return self.target.with_name(f"{self.target.name}.psf.tif")

    def list_side_outputs(self, settings: RunSettings) -> list[Path]:
        """The files that are written beside the result."""
        return [self.plot_path] * settings.plot + [self.psf_path] * settings.save_psf


@dataclass
class Plan:
    """The jobs of a run, and the directory entries that are not jobs."""

    output_directory: Path | None  # None if the command names one output file
    jobs: list[Job] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # the reason for each path
    errors: dict[Job, str] = field(default_factory=dict)  # directories that cannot be listed


def list_input_files(*paths: Path) -> tuple[Path, ...]:
    """Return every file of the inputs `paths`, including the other members of multi-file sets."""
    return tuple(member for path in paths for member in io.list_source_files(path))


def _get_output_directory(inputs: Sequence[Path], output: str, suffix: str | None) -> Path | None:
    """Return the directory that `output` names, or None if it names the result of the only input."""
    path = Path(output)
    file_format = registry.find_format(path)
    # Shells complete the name of an existing Zarr store with a separator.
    if is_plain_directory(path) or (output.endswith(os.sep) and file_format is not registry.ZARR) or not path.suffix:
        names_directory = True
    elif len(inputs) == 1 and not is_plain_directory(inputs[0]):
        names_directory = False
    elif file_format:
        raise ValueError(f"several inputs need a directory as their output, not {output}")
    else:
        names_directory = True

    if names_directory:
        if path.is_file() or registry.is_zarr(path):
            raise ValueError(
                f"the output directory {output} is an existing {'file' if path.is_file() else 'Zarr store'}"
            )
        return path
    try:
        file_format = registry.require_format(path)
    except ValueError as error:
        raise ValueError(f"{error}, or in {os.sep} for a directory") from None
    if not file_format.writer:
        raise ValueError(
            f"{file_format.name} is read but not written: name a {file_format.output_suffix} file, not {output}"
        )
    if suffix and registry.find_format(Path(f"name.{suffix}")) is not file_format:
        raise ValueError(f"--format {suffix} contradicts the name {output}")
    return None


def _collect_jobs(plan: Plan, inputs: Sequence[Path], output_directory: Path) -> list[Job]:
    """Return a job for each image in `inputs`, with a target of the same name. Add all other entries to `plan`."""
    jobs = []
    for root in inputs:
        if not is_plain_directory(root):
            jobs.append(Job(root, output_directory / root.name))
            continue
        listing = scan_directory(root, output_directory)
        jobs += [Job(path, output_directory / path.relative_to(root)) for path in listing.images]
        plan.skipped |= listing.skipped
        for path, error in listing.errors.items():
            plan.errors[Job(path, output_directory / path.relative_to(root))] = f"cannot read {path}: {error.strerror}"
    return list(dict.fromkeys(jobs))


def _merge_file_sets(jobs: list[Job]) -> list[Job]:
    """Set `source_files`, and keep only the first job of each multi-file set."""
    merged = []
    set_members: set[Path] = set()
    for job in jobs:
        if job.source.resolve() not in set_members:
            members = list_input_files(job.source)
            merged.append(replace(job, source_files=members))
            if len(members) > 1:
                set_members.update(member.resolve() for member in members)
    return merged


def _apply_suffixes(jobs: list[Job], suffix: str | None) -> list[Job]:
    """Give each target the `--format` suffix, or the default one for its input.

    A camera writes IMG.NEF beside IMG.JPG. If their targets collide, the read-only format keeps its whole name as the
    stem, as in IMG.NEF.tif.
    """
    targets = []
    for job in jobs:
        new_suffix = f".{suffix}" if suffix else registry.get_output_suffix(job.source)
        stem = registry.get_stem(job.target)
        if suffix or new_suffix != registry.get_suffix(job.target):
            stem = stem.removesuffix(".ome")
        targets.append((job.target.with_name(stem + new_suffix), new_suffix))
    counts = Counter(str(target).casefold() for target, _ in targets)
    renamed = []
    for job, (target, new_suffix) in zip(jobs, targets, strict=True):
        source_format = registry.find_format(job.source)
        if source_format and not source_format.writer and counts[str(target).casefold()] > 1:
            target = job.target.with_name(job.target.name + new_suffix)
        renamed.append(replace(job, target=target))
    return renamed


def describe_skipped(skipped: dict[Path, str]) -> str:
    """Return the number of skipped entries, in total and for each reason."""
    counts = Counter(skipped.values()).most_common()
    return f"skipped {len(skipped)} file(s): {', '.join(f'{count} ({reason})' for reason, count in counts)}"


def create_plan(
    inputs: Sequence[Path],
    output: str,
    suffix: str | None,
    report: Path | None,
    settings: RunSettings,
) -> Plan:
    """Return the jobs of a run, or raise ValueError for a usage error.

    `output` is the `-o` argument as typed, and `suffix` that of `--format`. A directory run does not take the PSF,
    mask and denoiser files of `settings` as inputs.
    """
    plan = Plan(_get_output_directory(inputs, output, suffix))
    if plan.output_directory:
        jobs = _collect_jobs(plan, inputs, plan.output_directory)
    else:
        jobs = [Job(inputs[0], Path(output))]
    list_files = cache(list_input_files)
    jobs = [replace(job, companion_files=list_files(*list_companion_paths(settings, job.source))) for job in jobs]
    companions = {path.resolve() for job in jobs for path in job.companion_files}
    if plan.output_directory:
        plan.skipped |= {job.source: "PSF or mask in use" for job in jobs if job.source.resolve() in companions}
        jobs = [job for job in jobs if job.source.resolve() not in companions]
        jobs = _apply_suffixes(_merge_file_sets(jobs), suffix)
    else:
        jobs = _merge_file_sets(jobs)
    plan.jobs = jobs

    source_files = {path.resolve() for job in jobs for path in (job.source, *job.source_files)}
    plan.skipped = {path: reason for path, reason in plan.skipped.items() if path.resolve() not in source_files}
    if not jobs and not plan.errors:
        details = f"; {describe_skipped(plan.skipped)}" if plan.skipped else ""
        raise ValueError(f"there are no images in {', '.join(map(str, inputs))}{details}")
    outputs: list[tuple[Path, Path | None]] = [(job.target, job.source) for job in jobs]
    outputs += [(path, None) for job in jobs for path in job.list_side_outputs(settings)]
    outputs += [(report, None)] if report else []
    check_outputs(companions | source_files, outputs, ignore_case=bool(suffix))
    return plan
