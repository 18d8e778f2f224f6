"""Memory limits of control groups, read from a simulated file system."""

from math import inf

import pytest
import torch

from pnpfast.core import cgroups
from pnpfast.core.memory import create_budget

V1, V2 = "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/\n", "0::/slurm/job\n"
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    def write_files(membership, limit_files):
        monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "cgroup")
        monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", tmp_path)
        if membership:
            (tmp_path / "cgroup").write_text(membership)
        for name, limit in limit_files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "limit_files", "expected"),
    [
        (V1, {"memory/memory.limit_in_bytes": 3000}, 3000),
        (V1, {"memory/memory.limit_in_bytes": V1_UNLIMITED, "memory/slurm/job/memory.limit_in_bytes": 2000}, 2000),
        (V1, {"memory/slurm/memory.limit_in_bytes": 1000, "memory/slurm/job/memory.limit_in_bytes": 2000}, 1000),
        (V1, {"memory/other/memory.limit_in_bytes": 1000}, inf),
        ("0::/\n", {"memory.max": 3000}, 3000),
        (V2, {"slurm/memory.max": 1000, "slurm/job/memory.max": "max"}, 1000),
        (V2, {"slurm/job/memory.max": "max"}, inf),
        (None, {}, inf),
    ],
)
def test_smallest_limit_of_own_group_and_ancestors(mount_cgroups, membership, limit_files, expected):
    mount_cgroups(membership, limit_files)
    assert cgroups.read_memory_limit() == expected


def test_default_budget_is_half_of_a_v1_limit(mount_cgroups):
    mount_cgroups(V1, {"memory/memory.limit_in_bytes": 200_000_000})
    assert create_budget(None, torch.device("cpu")) == (100_000_000, 200_000_000)
