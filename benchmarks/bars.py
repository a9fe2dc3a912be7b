"""The default search on the full BARS sets, beside the leaderboard. Other options go to `autoctr search`."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from dataclasses import dataclass

from autoctr.api.show import show
from autoctr.io.sources.catalog import KNOWN_SETS
from autoctr.tuning.record.summary import Summary
from benchmarks.cache import OUT, print_table


@dataclass(frozen=True)
class Published:
    """Test AUC / log loss from the leaderboard files of reczoo/BARS; `_001` where a set has several."""

    n_train_rows: int
    top: str
    dcnv2: str
    deepfm: str
    lr: str


LEADERBOARD = {
    "frappe": Published(
        202_027, "FinalMLP 0.9861 / 0.1484", "0.9845 / 0.1491", "0.9842 / 0.1482", "0.9356 / 0.3076"
    ),
    "movielens-tag": Published(
        1_404_801, "FinalNet 0.9725 / 0.1941", "0.9691 / 0.2147", "0.9685 / 0.2130", "0.9342 / 0.3201"
    ),
    "avazu": Published(
        32_343_172, "ONN 0.7992 / 0.3683", "0.7931 / 0.3719", "0.7930 / 0.3719", "0.7775 / 0.3815"
    ),
    "criteo": Published(
        36_672_493, "FinalNet 0.8150 / 0.4371", "0.8145 / 0.4376", "0.8143 / 0.4376", "0.7934 / 0.4568"
    ),
}


def row_of(name: str, summary: Summary) -> list[str]:
    assert summary.rows is not None
    assert summary.baseline is not None
    published = LEADERBOARD[name]
    title = KNOWN_SETS[name].archive
    ours = [
        f"{scores.auc:.4f} / {scores.logloss:.4f}" if scores else "no test rows"
        for scores in (summary.test, summary.choices["single"].test, summary.baseline.test)
    ]
    if summary.rows.n_train != published.n_train_rows:
        return [f"{summary.rows.n_train:,} rows, which are not {title}", *ours, "", "", "", ""]
    return [title, *ours, published.top, published.dcnv2, published.deepfm, published.lr]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=LEADERBOARD, default=list(LEADERBOARD))
    chosen, options = parser.parse_known_args()
    os.environ.setdefault("AUTOCTR_HOME", str(OUT / "bars-home"))
    rows = []
    for name in chosen.sets:
        command = [sys.executable, "-m", "autoctr", "search", name, *options]
        if status := subprocess.run(command, stdout=sys.stderr).returncode:
            raise SystemExit(status)
        rows.append(row_of(name, show(name)))
    headings = ["set", "autoctr", "its best single model", "its LR", "BARS: top", "DCNv2", "DeepFM", "LR"]
    print_table("Test AUC / log loss", headings, rows)


if __name__ == "__main__":
    main()
