"""The fixture with which tests run the command line."""

from importlib import import_module

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory, and return its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    cli = import_module("pnpfast.cli")  # every test run loads this plugin, also on GPU hosts without Dask or Zarr

    def run_command(command):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(command.split())
        return exit_info.value.code, *capsys.readouterr()

    return run_command
