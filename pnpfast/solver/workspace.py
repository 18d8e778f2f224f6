"""Keeps what was prepared for one image, such as tables, buffers and a CUDA graph, for the next."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..kernels.cpu import buffer_pool

WorkspaceCache = dict[str, tuple[object, Any]]
"""For each role, one workspace and the key that it was built for."""

_thread_storage = threading.local()


@contextmanager
def acquire_workspace[T](cache: WorkspaceCache | None, role: str, key: object, build: Callable[[], T]) -> Iterator[T]:
    """The cached workspace for `role` if it has the same `key`, else a new one. It is out of the cache while in use."""
    cached_key, workspace = (None, None) if cache is None else cache.pop(role, (None, None))
    if cached_key != key:
        del workspace, cached_key  # before its successor allocates
        workspace = build()
    yield workspace  # type: ignore[misc]
    if cache is not None:
        cache[role] = key, workspace


def get_thread_cache() -> WorkspaceCache:
    return vars(_thread_storage)


def release_memory() -> None:
    """Free what this thread keeps from its last solve: a GPU's buffers and graph, and a CPU network's buffers.

    Example:
        >>> pnpfast.release_memory()
    """
    get_thread_cache().clear()
    buffer_pool.release_buffers()
