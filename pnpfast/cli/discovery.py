"""Finds the images in an input directory, and records why each other entry is skipped."""

from dataclasses import dataclass, field
from pathlib import Path

from ..io import registry
from ..io.atomic import HIDDEN_PREFIX


def is_plain_directory(path: Path) -> bool:
    """Return whether `path` is a directory other than a Zarr store."""
    return path.is_dir() and not registry.is_zarr(path)


@dataclass
class Listing:
    """The entries of a directory tree."""

    images: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # the reason for each entry
    errors: dict[Path, OSError] = field(default_factory=dict)  # directories that cannot be listed


def _get_skip_reason(path: Path, ancestors: list[Path]) -> str | None:
    """`ancestors` are the resolved directories through which the scan reached `path`."""
    if path.name.startswith("."):
        return "hidden"
    if path.is_dir():
        resolved = path.resolve()
        return "symbolic link cycle" if any(ancestor.is_relative_to(resolved) for ancestor in ancestors) else None
    if not path.is_file():
        return "not a regular file" if path.exists() else "broken symbolic link"
    if registry.find_format(path):
        return None
    suffix = path.suffix.lower()
    if suffix in registry.UNSUPPORTED_SUFFIXES:
        return f"{suffix} is {registry.UNSUPPORTED_SUFFIXES[suffix]}"
    return f"unsupported suffix {suffix}" if suffix else "no suffix"


def scan_directory(root: Path, output_directory: Path) -> Listing:
    """List `root` recursively, following symbolic links. pnpfast's own files and `output_directory` are omitted."""
    listing = Listing()
    resolved_output = output_directory.resolve()

    def visit_directory(directory: Path, ancestors: list[Path]) -> None:
        try:
            paths = sorted(directory.iterdir())
        except OSError as error:
            listing.errors[directory] = error
            return
        for path in paths:
            if path.name.startswith(HIDDEN_PREFIX) or (path.is_dir() and path.resolve() == resolved_output):
                continue
            if reason := _get_skip_reason(path, ancestors):
                listing.skipped[path] = reason
            elif is_plain_directory(path):
                visit_directory(path, [*ancestors, path.resolve()])
            else:
                listing.images.append(path)

    visit_directory(root, [root.resolve()])
    return listing
