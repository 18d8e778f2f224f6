"""Atomic replacement of files and directories."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

HIDDEN_PREFIX = ".pnpfast"
"""The start of the name of every temporary file, lock file and record directory."""


def get_hidden_path(path: Path, role: str) -> Path:
    """Return a hidden sibling of `path` with the suffix `role`. Its name has a fixed length."""
    return path.with_name(f"{HIDDEN_PREFIX}-{sha256(os.fsencode(path.name)).hexdigest()[:16]}.{role}")


def _clean_up(work_directory: Path, backup: Path, path: Path) -> None:
    """Remove `work_directory`, after moving `backup` back to `path` if nothing has replaced it."""
    if os.path.lexists(backup) and not os.path.lexists(path):
        backup.rename(path)
    shutil.rmtree(work_directory, ignore_errors=True)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` if the block succeeds.

    On failure `path` keeps its content. Replacing a directory takes two renames; if the process is killed between
    them, the next call restores the earlier directory.
    """
    work_directory = get_hidden_path(path, "part")
    backup = work_directory / "replaced"
    _clean_up(work_directory, backup, path)
    temporary_path = work_directory / str(os.getpid()) / path.name
    try:
        temporary_path.parent.mkdir(parents=True)
        yield temporary_path
        for written in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        if temporary_path.is_dir() and path.is_dir():
            path.rename(backup)
        temporary_path.replace(path)
    finally:
        _clean_up(work_directory, backup, path)
