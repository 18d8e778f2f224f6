"""Terminal output. File names may contain bytes that are not UTF-8."""

__lazy_modules__ = ["tqdm"]

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from tqdm import tqdm


def print_message(text: str, stderr: bool = False) -> None:
    """Print `text` above any progress bar, with U+FFFD for each undecodable byte of a file name."""
    with tqdm.external_write_mode():
        click.echo(click.format_filename(text), err=stderr)


def print_error(error: BaseException | str) -> None:
    """Print `error` to stderr, as one line."""
    print_message(f"pnpfast: {' '.join(str(error).split())}", stderr=True)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(f"warning from {record.name}: {record.getMessage()}")


@contextmanager
def print_logged_warnings() -> Iterator[None]:
    """Print the warnings that libraries log, such as tifffile's about a damaged file."""
    handler = _WarningHandler(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


class WriteError(click.ClickException):
    """An output could not be written. The exit status is 1, and `__cause__` is the OSError."""


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to a `WriteError` that names `path` instead of a temporary file."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error
