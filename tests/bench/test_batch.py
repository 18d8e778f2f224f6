"""The exit status of `bench.batch`."""

import json
import sys

import pytest
from click.testing import CliRunner

from bench.batch import __main__ as command
from bench.batch.workspace import Workspace

WRITE_SCRIPT = """
import pathlib, sys
directory = pathlib.Path(sys.argv[1])
directory.mkdir(exist_ok=True)
(directory / "result.png").write_text(sys.argv[2])
"""


@pytest.mark.parametrize(("resumed_content", "expected_status"), [("same", 0), ("different", 1)])
def test_exit_status_reports_whether_resumed_outputs_differ(tmp_path, monkeypatch, resumed_content, expected_status):
    def prepare_command(workspace, source, target, *flags):
        content = resumed_content if target == "resumed" else "same"
        return [sys.executable, "-c", WRITE_SCRIPT, str(workspace.directory / target), content]

    monkeypatch.setattr(Workspace, "prepare_command", prepare_command)
    arguments = ["-k", "kills", "--scale", "0.05", "-o", str(tmp_path / "rows.json")]
    assert CliRunner().invoke(command.main, arguments, catch_exceptions=False).exit_code == expected_status
    _, row = json.loads((tmp_path / "rows.json").read_text())
    assert (row["files"], row["the same bytes"]) == (1, expected_status == 0)
