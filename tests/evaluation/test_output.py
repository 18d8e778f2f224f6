"""The text table, the CSV file and the plot."""

import csv
import io

import pytest

from pnpfast.evaluation.plot import create_figure
from pnpfast.evaluation.scoring import Configuration, Record, Score
from pnpfast.evaluation.tables import format_table, summarize_records, write_csv

FOUR_STEPS, TWO_STEPS = Configuration("_a$^$", steps=4), Configuration("_a$^$", steps=2)
RECORDS = [
    Record("a.png", "blur", None, Score(20, 0.5)),
    Record("a.png", "blur", FOUR_STEPS, Score(30, 0.8, 1, 4)),
    Record("a.png", "blur", TWO_STEPS, Score(28, 0.7, 0.5, 2)),
    Record("b.png", "blur", None, Score(22, 0.6)),
    Record("b.png", "blur", FOUR_STEPS, Score(33, 0.9, 2, 4)),
]


def round_trip_csv(records, directory):
    write_csv(records, directory / "scores.csv")
    with (directory / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_table_has_means_over_images():
    assert format_table(summarize_records(RECORDS)).splitlines() == [
        "degradation  denoiser  steps  images   PSNR    SSIM  seconds",
        "blur         input                 2  21.00  0.5500",
        "blur         _a$^$         4       2  31.50  0.8500   1.5000",
        "blur         _a$^$         2       1  28.00  0.7000   0.5000",
    ]


def test_csv_has_one_row_per_record(tmp_path):
    rows = round_trip_csv(RECORDS, tmp_path)
    assert len(rows) == len(RECORDS)
    assert list(rows[0].values()) == ["a.png", "blur", "input", "", "20", "0.5", ""]
    assert (rows[1]["steps"], rows[1]["psnr"], rows[1]["seconds"]) == ("4", "30", "1")


@pytest.mark.parametrize("label", ["=1+1.png", "+a", "-a", "@a", " =a", "\ta", "=a\nb", "007", "1e5", "3-4", "TRUE"])
def test_csv_escapes_labels_that_a_spreadsheet_would_convert(label, tmp_path):
    (row,) = round_trip_csv([Record(label, label, Configuration(label), Score(-3.5, -0.1, 1, 1))], tmp_path)
    assert row["image"] == row["degradation"] == row["denoiser"] == f"'{label}"
    assert (row["psnr"], row["ssim"]) == ("-3.5", "-0.1")


@pytest.mark.parametrize("label", ["01.png", 'a,"b";c.png', "größe\n.png"])
def test_csv_keeps_other_labels_unchanged(label, tmp_path):
    (row,) = round_trip_csv([Record(label, "blur", None, Score(1, 1))], tmp_path)
    assert row["image"] == label


def test_plot_has_a_curve_per_denoiser_in_step_order():
    figure = create_figure(summarize_records(RECORDS))
    figure.savefig(io.BytesIO())  # raises if the label is parsed as mathematics
    (axes,) = figure.axes
    (line,) = axes.lines
    assert line.get_xydata().tolist() == [[0.5, 28], [1.5, 31.5]]
    assert len(axes.get_legend().get_texts()) == 1
    assert "input: 21.00 dB" in axes.get_title()
