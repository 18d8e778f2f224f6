"""Benchmark output: a JSON file that is updated after each row, and Markdown tables."""

import json
import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

Row = dict[str, Any]
Rows = Iterator[Row]


def _describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


class Report:
    """A JSON list at `path`, whose first row names the hardware and the version of torch."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self._path = path
        self._lines = [json.dumps({"hardware": _describe_hardware(device), "torch": str(torch.__version__)})]
        path.parent.mkdir(parents=True, exist_ok=True)

    def add_row(self, row: Row) -> None:
        """Print `row`, and rewrite the file with it."""
        line = json.dumps(row, ensure_ascii=False)
        print(line, flush=True)
        self._lines.append(line)
        self._path.write_text("[\n" + ",\n".join(self._lines) + "\n]\n", "utf-8")


def _format_cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value).replace("|", "\\|")


def format_markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Floats get two decimals."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_format_cell, line))} |\n" for line in lines)
