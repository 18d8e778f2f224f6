"""Writes outputs without destroying an input, another output or a directory of other data."""

__lazy_modules__ = ["pnpfast.cli.ownership"]

from collections.abc import Hashable, Iterable
from pathlib import Path

from .. import io
from ..io import registry
from .messages import convert_write_errors
from .ownership import is_pnpfast_store, write_marked_store


def _get_identity(path: Path) -> Hashable:
    """Return a value that is equal for all names of one file, also on a case-insensitive file system."""
    return (status.st_dev, status.st_ino) if path.exists() and (status := path.stat()).st_ino else path.resolve()


def _create_overwrite_error(output: Path, description: str) -> ValueError:
    return ValueError(f"{output} is {description}, and would be overwritten: choose another output")


def check_replaceable(output: Path, source: Path | None = None) -> None:
    """Raise ValueError unless `output` is absent, a regular file, an empty directory or a Zarr store from pnpfast.

    `source` is the input whose result `output` is.
    """
    if not output.exists() or output.is_file():
        return
    if not output.is_dir():
        raise _create_overwrite_error(output, "not a regular file")
    if registry.is_zarr(output):
        if not is_pnpfast_store(output, source):
            raise _create_overwrite_error(output, "a Zarr store with data that pnpfast did not write")
    elif any(output.iterdir()):
        raise _create_overwrite_error(output, "a directory of other files")


def check_outputs(inputs: set[Path], outputs: Iterable[tuple[Path, Path | None]], ignore_case: bool = False) -> None:
    """Raise ValueError if an output would replace an input, part of one, another output or a directory of other data.

    `outputs` has pairs of arguments of `check_replaceable`. With `ignore_case`, output names that differ only in case
    collide.
    """
    input_identities = {_get_identity(path) for path in inputs}
    input_parents = {parent for path in inputs for parent in path.resolve().parents}
    input_stores = {path.resolve() for path in inputs if path.is_dir()}
    output_names = set()
    for output, source in outputs:
        resolved = output.resolve()
        name = str(resolved).casefold() if ignore_case else str(resolved)
        if _get_identity(output) in input_identities:
            raise _create_overwrite_error(output, "an input")
        if resolved in input_parents:
            raise _create_overwrite_error(output, "a directory that contains an input")
        if input_stores.intersection(resolved.parents):
            raise _create_overwrite_error(output, "part of an input")
        if name in output_names:
            raise _create_overwrite_error(output, "already another output")
        check_replaceable(output, source)
        output_names.add(name)


def write_output(output: Path, *images: io.ImageData, source: Path | None = None, dtype: str | None = None) -> float:
    """Write `images`, the results of `source`, and return the fraction of their values that were clipped."""
    check_replaceable(output, source)  # hours may have passed since `check_outputs`
    write = write_marked_store if registry.require_format(output) is registry.ZARR else io.write_images
    with convert_write_errors(output):
        return write(output, *images, dtype=dtype)
