"""A matrix of numbers as text, as programs and spreadsheets save it. Ambiguous content is refused."""

__lazy_modules__ = ["charset_normalizer"]

import csv
import re
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np
from charset_normalizer import from_path
from numpy.typing import NDArray

SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".asc")
MAX_FILE_BYTES = 1 << 27

_MEMORY_PER_BYTE = 10
"""Bytes of `max_decode_bytes` that each byte of text takes, as Python strings and floats."""

_SPREADSHEET_ERROR = r"#[^\s,;|]*[!?](?:[\s,;|]|$)|#(?:\w/\w|NV)\b|#{3,}[\s,;|]+[-+.]?\d"
"""A cell such as #DIV/0!, #N/A or ####, which starts like a comment."""

_COMMENT = re.compile(rf"^(?!{_SPREADSHEET_ERROR})#|^%|(?<!#)# |^sep=|\x1a")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")

Rows = dict[int, list[str]]
"""The cells of each non-empty line, by line number."""


def _detect_separator(text: str) -> str:
    """A comma separates values only if nothing else does. Otherwise it is a decimal comma."""
    for mark in ";\t|":
        if mark in text:
            return mark
    return " " if re.search(r"[\d.] +[-+.\d]", text) or "," not in text else ","


def _split_rows(lines: list[str], separator: str) -> Rows:
    rows = {}
    for line_number, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        if any(cells := [cell.strip() for cell in cells]):
            rows[line_number] = cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
    return rows


def _find_ambiguous_cells(cells: set[str], separator: str) -> set[str]:
    """Return the cells in which a comma or a point may be either a decimal mark or a thousands separator."""
    commas, points = ({cell for cell in cells if mark in cell} for mark in ",.")
    grouped = set(filter(_GROUPED_NUMBER.fullmatch, commas | points))
    if commas and points:
        return grouped
    if grouped != commas | points:  # another cell, such as 0.125 or 1.5, shows that the mark is decimal
        return set()
    # Locales that separate cells by commas have a decimal point. If every non-zero cell has a point, the two
    # readings differ by a factor, to which PSFs and masks are invariant.
    return set() if points and (separator == "," or cells - points <= {"0"}) else grouped


def _parse_number(cell: str, line_number: int, ambiguous: set[str]) -> float:
    if not cell:
        raise ValueError(f"line {line_number} has an empty cell: write 0 there, and save it without headings")
    if cell in ambiguous:
        raise ValueError(
            f"{cell!r} on line {line_number} could be a fraction or thousands: save it with no grouping, as CSV"
        )
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise ValueError(
            f"{cell!r} on line {line_number} is not a number: save only the matrix, without headings, units or grouping"
        ) from None


def _check_layout(rows: Rows, separator: str) -> None:
    """Raise ValueError for ragged rows, a stack of matrices, or one column that may have decimal commas."""
    first_line, first_row = next(iter(rows.items()))
    for line_number, cells in rows.items():
        if len(cells) != len(first_row):
            raise ValueError(f"line {line_number} has {len(cells)} values, but line {first_line} has {len(first_row)}")
    block_starts = [index for index, line_number in enumerate(rows) if line_number - 1 not in rows]
    heights = {end - start for start, end in pairwise([*block_starts, len(rows)])}
    if len(block_starts) > 1 and len(heights) == 1 and (height := heights.pop()) > 1:
        raise ValueError(
            f"it has {len(block_starts)} blocks of {height} rows: remove the lines between them, "
            "or save a stack as TIFF or NPY"
        )
    if separator == "," and len(rows) > 2 and all(re.fullmatch(r"\d,\d+", ",".join(row)) for row in rows.values()):
        raise ValueError(
            f"{','.join(first_row)!r} on line {first_line} could be one number or two: save it with decimal points"
        )


def _is_axis(values: NDArray) -> bool:
    """Whether `values` are evenly spaced labels. Three qualify only as an index, since they are often so by chance."""
    steps = np.diff(values)
    if len(values) < 4:
        return len(values) == 3 and bool((steps == 1).all())
    return bool(steps[0]) and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def _is_coordinate_list(matrix: NDArray) -> bool:
    """Whether each row is two or three coordinates and a value, for a full grid or for sorted pixel indices."""
    coordinates = matrix[:, :-1]
    if coordinates.shape[1] not in (2, 3) or len(matrix) < 4 or len(np.unique(coordinates, axis=0)) < len(matrix):
        return False
    level_counts = [len(np.unique(column)) for column in coordinates.T]
    is_grid = prod(level_counts) == len(matrix) and sorted(level_counts)[-2] > 1
    is_sorted = any((np.diff(column) >= 0).all() and np.ptp(column) > 0 for column in coordinates.T)
    return is_grid or bool(is_sorted and len(matrix) > 5 and (coordinates == coordinates.round()).all())


def _check_values(matrix: NDArray) -> None:
    """Raise ValueError if `matrix` includes numbers that are not pixels: coordinates, axis labels or totals."""
    if min(matrix.shape) < 2 or not np.isfinite(matrix).all():
        return
    if _is_coordinate_list(matrix):
        raise ValueError("its lines are coordinates and a value: save a matrix with one line per row of pixels")
    has_corner = _is_axis(matrix[0, 1:]) and _is_axis(matrix[1:, 0])
    for name, lines in ("row", matrix), ("column", matrix.T):
        labels = lines[0] if _is_axis(lines[0]) else lines[0, 1:]
        if _is_axis(labels) and (len(labels) > 3 or len(labels) == len(lines[0]) or has_corner):
            raise ValueError(f"its first {name} counts {labels[0]:g}, {labels[1]:g}, …: save it without headings")
        if (
            len(lines) > 3
            and np.count_nonzero(lines[:-1].any(1)) > 1
            and np.allclose(lines[-1], lines[:-1].sum(0), 1e-3, 0)
        ):
            raise ValueError(f"its last {name} is the sum of the others: save it without totals")


def read_matrix(path: Path, max_decode_bytes: int) -> NDArray:
    """Return the 2-D matrix in `path`. Raise ValueError if it is ambiguous or too large for `max_decode_bytes`."""
    if (file_size := path.stat().st_size) > (limit := min(MAX_FILE_BYTES, max_decode_bytes // _MEMORY_PER_BYTE)):
        raise ValueError(f"it has {file_size:,} bytes, but the limit for text is {limit:,}: save it as NPY or TIFF")
    text = str(from_path(path, cp_isolation=["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]).best() or "")
    lines = [_COMMENT.split(line)[0].replace("\xa0", " ") for line in text.lstrip("\ufeff").splitlines()]
    separator = _detect_separator("\n".join(lines))
    if not (rows := _split_rows(lines, separator)):
        raise ValueError("it contains no numbers")
    ambiguous = _find_ambiguous_cells({cell for cells in rows.values() for cell in cells}, separator)
    values = [[_parse_number(cell, line_number, ambiguous) for cell in cells] for line_number, cells in rows.items()]
    _check_layout(rows, separator)
    matrix = np.array(values)
    _check_values(matrix)
    return matrix
