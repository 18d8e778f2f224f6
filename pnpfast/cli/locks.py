"""Locks that keep two runs from writing the same output."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..io.atomic import HIDDEN_PREFIX, get_hidden_path
from .messages import convert_write_errors


@contextmanager
def _hold_lock(lock_path: Path, output: Path, wait: bool = False) -> Iterator[None]:
    lock = FileLock(lock_path, blocking=wait)
    with convert_write_errors(output):
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"another pnpfast run is writing to {output}: wait until it ends, or choose another output"
            ) from None
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)  # safe before the release: filelock rejects a lock on an unlinked inode
        lock.release()


def lock_output(path: Path, wait: bool = False) -> AbstractContextManager[None]:
    """Lock one output with its tiles, plot and record. If another run holds the lock, `wait` or raise ValueError."""
    return _hold_lock(get_hidden_path(path, "lock"), path, wait)


def lock_output_directory(directory: Path) -> AbstractContextManager[None]:
    """Lock `directory` for a whole run. Raise ValueError if another run holds the lock."""
    return _hold_lock(directory / f"{HIDDEN_PREFIX}.lock", directory)
