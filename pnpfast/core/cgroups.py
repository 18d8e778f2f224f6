"""The memory limit that Linux control groups, version 1 or 2, impose on this process."""

from functools import cache
from math import inf
from pathlib import Path, PurePosixPath

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


@cache
def _find_limit_files(membership_file: Path, mount_directory: Path) -> list[Path]:
    """Find the limit files of this process's groups and of their ancestors, whose limits also apply.

    A container may mount its own group as the root, in which case only the last ancestor exists.
    """
    if not membership_file.is_file():
        return []
    candidates = []
    for line in membership_file.read_text(errors="surrogateescape").splitlines():
        _, controllers, group_name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 2 lists no controllers
        group = PurePosixPath(group_name.lstrip("/"))
        candidates += [mount_directory / controllers / directory / file_name for directory in (group, *group.parents)]
    return [path for path in candidates if path.is_file()]


def read_memory_limit() -> float:
    """Return the smallest limit in bytes, or infinity if there is none."""
    limits = (path.read_text().strip() for path in _find_limit_files(MEMBERSHIP_FILE, MOUNT_DIRECTORY))
    return min((int(limit) for limit in limits if limit != "max"), default=inf)
