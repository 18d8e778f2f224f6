"""PSNR in dB of the default deblur on seeded random cases, beside the best explicit setting and scikit-image."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from pnpfast.core.memory import HOST

from ..common.datasets import EXISTING_DIRECTORY, Datasets
from ..common.report import Report, Row
from .cases import SIDE_SHARES, Case, draw_case
from .scoring import MAX_DROP, MAX_LOSS, Scores, score_peers, score_pnpfast


def list_groups(case: Case) -> list[str]:
    """The rows of the table to which `case` counts."""
    size = "under 96²" if len(case.truth) < 96 else "96² or more"
    return ["all", case.subject, size, *(case.degradations or ["exact PSF, white noise"])]


def summarize_scores(scores_by_group: dict[str, list[Scores]]) -> Iterator[Row]:
    for group, scores in sorted(scores_by_group.items(), key=lambda item: -len(item[1])):
        before, default, best, richardson_lucy, wiener = columns = np.transpose(scores)
        means = dict(zip(Scores._fields, columns.mean(1).round(2).tolist(), strict=True))
        yield {"group": group, "cases": len(scores), **means} | {
            "largest loss": round(float((best - default).max()), 2),
            f"losses over {MAX_LOSS}": int((best - default > MAX_LOSS).sum()),
            "least gain": round(float((default - before).min()), 2),
            "under the input": [int((x < before - MAX_DROP).sum()) for x in (default, richardson_lucy, wiener)],
        }


@click.command()
@click.argument("data", type=EXISTING_DIRECTORY)
@click.option("-o", "--output", type=Path, default="runs/defaults.json", show_default=True)
@click.option("--cases", "case_count", default=300, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(data: Path, output: Path, case_count: int, seed: int) -> None:
    """Score each case, and then each group of cases. The photographs are the test sets under DATA."""
    datasets, report, scores_by_group = Datasets(data), Report(output, HOST), defaultdict(list)
    photographs = [*datasets.read_test_set("cbsd68_crops"), *datasets.read_test_set("set12")]
    for index in tqdm(range(case_count)):
        case = draw_case(np.random.default_rng([seed, index]), photographs, max(SIDE_SHARES))
        scores, groups = Scores(*score_pnpfast(case), *score_peers(case)), list_groups(case)
        description = {"case": index, "shape": case.truth.shape, "PSF": case.family, "groups": groups}
        report.add_row(description | {"scores": np.round(scores, 2).tolist()})
        for group in groups:
            scores_by_group[group].append(scores)
    for row in summarize_scores(scores_by_group):
        report.add_row(row)


if __name__ == "__main__":
    main()
