"""Scores as a text table of means, and as CSV with a row per image."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from .scoring import Configuration, Record, Score

INPUT_LABEL = "input"
"""In the denoiser column, marks the score of the degraded image."""

_TEXT_COLUMNS = ("degradation", "denoiser")
_NUMBER_COLUMNS = ("steps", "images", "PSNR", "SSIM", "seconds")

_CONVERTED_BY_SPREADSHEETS = re.compile(
    r"""
    [\t\r].* | \s*[-=+@＝＋－＠].*      # a formula
    | [\d\s.,:/%eE+-]*\d[\s%]*       # a number, a date or a time
    | true | false
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


class Summary(NamedTuple):
    """The mean score of one configuration, or of the input if that is None, under one degradation."""

    degradation: str
    configuration: Configuration | None
    image_count: int
    score: Score


def _get_denoiser_label(configuration: Configuration | None) -> str:
    return INPUT_LABEL if configuration is None else configuration.name


def average_scores(scores: Iterable[Score]) -> Score:
    """Return the mean of each field of `scores`. PSNR is averaged in dB, as published tables do."""
    psnrs, ssims, seconds, steps = zip(*scores, strict=True)
    if None in seconds:
        return Score(fmean(psnrs), fmean(ssims))
    return Score(fmean(psnrs), fmean(ssims), fmean(seconds), fmean(steps))


def summarize_records(records: Iterable[Record]) -> list[Summary]:
    """Average over the images, for each degradation and configuration in their order of first occurrence."""
    groups: dict[tuple[str, Configuration | None], list[Score]] = defaultdict(list)
    for record in records:
        groups[record.degradation, record.configuration].append(record.score)
    return [Summary(*labels, len(scores), average_scores(scores)) for labels, scores in groups.items()]


def _format_summary(summary: Summary) -> list[str]:
    psnr, ssim, seconds, steps = summary.score
    return [
        summary.degradation,
        _get_denoiser_label(summary.configuration),
        "" if steps is None else f"{round(steps, 1):g}",
        str(summary.image_count),
        f"{psnr:.2f}",
        f"{ssim:.4f}",
        "" if seconds is None else f"{seconds:.4f}",
    ]


def format_table(summaries: Iterable[Summary]) -> str:
    """Return aligned text with a header and one line per summary. PSNR is in dB, and seconds are per image."""
    rows = [[*_TEXT_COLUMNS, *_NUMBER_COLUMNS], *map(_format_summary, summaries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * len(_TEXT_COLUMNS) + ">" * len(_NUMBER_COLUMNS)
    template = "  ".join(f"{{:{alignment}{width}}}" for alignment, width in zip(alignments, widths, strict=True))
    return "\n".join(template.format(*row).rstrip() for row in rows)


def _escape_text(text: str) -> str:
    return f"'{text}" if _CONVERTED_BY_SPREADSHEETS.fullmatch(text) else text


def write_csv(records: Iterable[Record], path: Path) -> None:
    """Write one row per record to `path`, as UTF-8 with the byte order mark that spreadsheets need.

    A label that a spreadsheet would convert to a formula or a number gets a leading apostrophe. Labels are quoted, so
    that a semicolon in one does not split it.
    """
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
        writer.writerow(["image", *_TEXT_COLUMNS, "steps", "psnr", "ssim", "seconds"])
        for image, degradation, configuration, score in records:
            labels = map(_escape_text, (image, degradation, _get_denoiser_label(configuration)))
            writer.writerow([*labels, score.steps, score.psnr, score.ssim, score.seconds])
