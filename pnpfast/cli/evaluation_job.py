"""Runs `pnpfast evaluate`: finds the ground-truth files, scores each, and writes the outputs."""

__lazy_modules__ = ["pnpfast.evaluation.plot"]

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from tqdm import tqdm

from .. import io
from ..core.extras import import_extra
from ..denoisers import load_denoiser
from ..denoisers.loading import BUILTIN_PATH
from ..evaluation.plot import create_figure
from ..evaluation.scoring import Configuration, Evaluator, Record
from ..evaluation.tables import format_table, summarize_records, write_csv
from ..io.atomic import replace_atomically
from .discovery import Listing, is_plain_directory, scan_directory
from .evaluation_cases import CaseFactory, read_ground_truth
from .evaluation_settings import BUILTIN_DENOISER, EvaluationSettings
from .inputs import resolve_pattern
from .jobs import describe_skipped
from .messages import convert_write_errors, print_error, print_message
from .protection import check_outputs

_NAMED_DENOISERS = {BUILTIN_DENOISER: None, "none": "none"}


def _list_companion_paths(settings: EvaluationSettings, sources: list[Path]) -> set[Path]:
    patterns = (*settings.psfs, *settings.masks)
    return {resolve_pattern(pattern, source).resolve() for pattern in patterns for source in sources}


def _find_ground_truths(settings: EvaluationSettings) -> Listing:
    """List each file once. A directory's PSF and mask files are not ground truths."""
    listing = Listing()
    for root in settings.truths:
        if not root.exists():
            raise ValueError(f"{root} does not exist")
        if not is_plain_directory(root):
            listing.images.append(root)
            continue
        found = scan_directory(root, output_directory=Path(os.devnull))
        companions = _list_companion_paths(settings, found.images)
        listing.images += [path for path in found.images if path.resolve() not in companions]
        listing.skipped |= found.skipped
        listing.errors |= found.errors
    listing.images = list({path.resolve(): path for path in listing.images}.values())
    if not listing.images:
        raise ValueError(f"there are no images in {', '.join(map(str, settings.truths))}")
    return listing


def _protect_inputs(settings: EvaluationSettings, sources: list[Path]) -> None:
    paths = {*sources, *_list_companion_paths(settings, sources), *map(Path, settings.denoisers), BUILTIN_PATH}
    members = {member for path in paths for member in io.list_source_files(path)}
    check_outputs(paths | members, [(path, None) for path in (settings.csv_path, settings.plot_path) if path])


def _create_configurations(settings: EvaluationSettings) -> list[Configuration]:
    configurations = []
    for name in dict.fromkeys(settings.denoisers):
        denoiser = _NAMED_DENOISERS[name] if name in _NAMED_DENOISERS else load_denoiser(name)
        for step_count in dict.fromkeys(settings.step_counts or [None]):
            configurations.append(Configuration(click.format_filename(name), denoiser, step_count))
    return configurations


def _evaluate_file(
    path: Path, settings: EvaluationSettings, factory: CaseFactory, evaluator: Evaluator
) -> list[Record]:
    truth = read_ground_truth(path, settings.data_range)
    records = []
    for label, case in factory.iterate_cases(truth):
        records += evaluator.evaluate_case(case, click.format_filename(path), click.format_filename(label))
    return records


def _write_file(path: Path, write: Callable[[Path], object]) -> None:
    with convert_write_errors(path), replace_atomically(path) as temporary_path:
        write(temporary_path)


def run_evaluation(settings: EvaluationSettings) -> int:
    """Print the table, write the outputs, and return the exit status: 1 if a file failed, else 0.

    A file that fails is left out of every row, so that all means cover the same images.

    Raises:
        ValueError: For a usage error, before any solve.
    """
    if settings.plot_path:
        import_extra("matplotlib", "--plot", "plot")
    listing = _find_ground_truths(settings)
    _protect_inputs(settings, listing.images)
    factory = CaseFactory(settings)
    evaluator = Evaluator(_create_configurations(settings), settings.device)
    if listing.skipped:
        print_error(describe_skipped(listing.skipped))
    for directory, listing_error in listing.errors.items():
        print_error(f"cannot read {directory}: {listing_error.strerror}")

    records: list[Record] = []
    failure_count = len(listing.errors)
    for path in tqdm(listing.images, unit="image", leave=False, disable=None):
        try:
            records += _evaluate_file(path, settings, factory, evaluator)
        except (ValueError, OSError) as error:
            print_error(error if str(error).startswith(f"cannot read {path}:") else f"{path}: {error}")
            failure_count += 1
    if records:
        summaries = summarize_records(records)
        print_message(format_table(summaries))
        if settings.csv_path:
            _write_file(settings.csv_path, partial(write_csv, records))
        if settings.plot_path:
            _write_file(settings.plot_path, create_figure(summaries).savefig)
    return int(failure_count > 0)
