"""The logs that `bench-serving` scores, and their models.

Each search and each of CatBoost's models is made once: delete it to have another.
"""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from autoctr.storage import staged
from benchmarks import features
from benchmarks.cache import OUT, RELEASE, RELEASED_CODE, ROOT, measured
from benchmarks.http_load import Load, rows_in
from benchmarks.real_logs import news_folder, sample, showings

FOLDER = OUT / "serving"
BUDGET = 5
SAMPLE_ROWS = 20_000
"""The earlier release and CatBoost learn from so many. More would hardly change their time to score."""
MAX_TREES = 300
_VALID_ROWS = 5000
_PRODUCT = ("autoctr/**/*.py",)


def run_python(code: Path, *arguments: object, home: Path = FOLDER) -> str:
    """The output of a process that imports from `code` first."""
    env = os.environ | {"AUTOCTR_HOME": str(home), "PYTHONPATH": str(code)}
    FOLDER.mkdir(parents=True, exist_ok=True)
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=FOLDER, env=env, text=True)


def finished(folder: Path, *arguments: object) -> Path:
    """The folder of a search that this code has finished. It keeps the trials of any earlier code."""

    def finish() -> None:
        for path in [*folder.rglob("result.json"), *folder.glob("finished-*.json")]:
            path.unlink()
        is_begun = (folder / "search.json").exists()
        command = ["resume", folder.name] if is_begun else ["search", *arguments]
        print(run_python(ROOT, "-m", "autoctr", *command, home=folder.parents[1]), file=sys.stderr)

    measured(f"{folder.relative_to(OUT)}/finished", finish, _PRODUCT)
    return folder


@dataclass(frozen=True)
class Log:
    name: str
    label: str = "click"
    context: Sequence[str] = ()
    """The columns that a request's candidates share."""
    dropped: Sequence[str] = ()
    sides: Sequence[str] = ()
    numbers: Sequence[str] = ()
    """CatBoost takes all other columns as categories."""
    flags: Sequence[str] = ()

    def rows(self, part: str) -> pd.DataFrame:
        [path] = sample(self.name).glob(f"{part}.*")
        frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
        return frame.drop(columns=list(self.dropped))

    def search(self) -> Path:
        """The folder of this code's search of the whole log."""
        options = [*self._options, *(f"--drop={name}" for name in self.dropped)]
        return finished(FOLDER / "current" / "searches" / self.name, sample(self.name), *options)

    def load(self) -> Load:
        return Load(rows_in(self.rows("test")), self.context)

    def released_model(self) -> Path:
        """A model that both releases can load."""
        rows = FOLDER / f"{self.name}-sample.parquet"
        if not rows.exists():
            self.rows("train")[:SAMPLE_ROWS].to_parquet(rows)
        folder = FOLDER / RELEASE / "searches" / self.name
        if not (folder / "result.json").exists():
            command = ["-m", "autoctr", "search", rows, *self._options]
            print(run_python(RELEASED_CODE, *command, home=FOLDER / RELEASE), file=sys.stderr)
        return folder / "model"

    def catboost_model(self) -> Path:
        """A pickle of the model, its columns, and the side tables that its rows are joined with."""
        from catboost import CatBoostClassifier

        folder = FOLDER / f"catboost-{self.name}"
        if not folder.exists():
            tables = [pd.read_csv(path) for path in self._side_files]
            rows = self.rows("train")[: SAMPLE_ROWS + _VALID_ROWS]
            for table in tables:
                rows = rows.merge(table, on=table.columns[0], how="left")
            labels = rows.pop(self.label)
            rows = rows.select_dtypes(exclude="datetime")
            categories = [name for name in rows if name not in self.numbers]
            rows = rows[[*self.numbers, *categories]]
            rows[categories] = rows[categories].map(str)
            model = CatBoostClassifier(MAX_TREES, 0.1, cat_features=categories, allow_writing_files=False)
            valid = rows[SAMPLE_ROWS:], labels[SAMPLE_ROWS:]
            model.fit(
                rows[:SAMPLE_ROWS],
                labels[:SAMPLE_ROWS],
                eval_set=valid,
                early_stopping_rounds=20,
                silent=True,
            )
            with staged(folder) as draft:
                draft.mkdir()
                (draft / "model.pickle").write_bytes(pickle.dumps((model, self.numbers, categories, tables)))
        return folder / "model.pickle"

    @property
    def _side_files(self) -> list[Path]:
        return [sample(self.name) / "tables" / f"{side}.csv.gz" for side in self.sides]

    @property
    def _options(self) -> list[str]:
        joins = [f"--join={path}" for path in self._side_files]
        return [f"--name={self.name}", f"--budget={BUDGET}", f"--label={self.label}", *self.flags, *joins]


class NewsLog(Log):
    """The earlier release and CatBoost take a row for each shown article, and read no histories."""

    def rows(self, part: str) -> pd.DataFrame:
        return showings(pd.read_parquet(news_folder() / f"{part}.parquet"))

    def search(self) -> Path:
        """It has the trials of `bench-features`, if that has run."""
        home, theirs = FOLDER / "current-news", features.HOME / self.name
        search = Path("searches", self.name)
        if not home.exists() and (theirs / search / "result.json").exists():
            with staged(home) as draft:
                shutil.copytree(theirs, draft, ignore=shutil.ignore_patterns("mlflow*", "artifacts", "model"))
        log = features.news_log()
        return finished(home / search, log.folder, f"--name={self.name}", f"--budget={BUDGET}", *log.flags)

    def load(self) -> Load:
        requests = pd.read_parquet(news_folder() / "test.parquet")
        return Load(rows_in(self.rows("test")), self.context, rows_in(requests))


AVAZU = Log("avazu", dropped=["id"])
KUAIRAND = Log(
    "kuairand",
    "is_click",
    context=["user_id", "time_ms", "tab"],
    dropped=["long_view", "is_like", "play_time_ms"],
    sides=["users", "videos"],
    numbers=[
        *("time_ms", "duration_ms", "follow_user_num", "fans_user_num", "friend_user_num", "register_days"),
        *("video_duration", "server_width", "server_height"),
    ],
)
NEWS = NewsLog(
    "news",
    context=["impression_id", "impression_time", "article_id", "device_type", "user_id", "session_id"],
    numbers=["age"],
    flags=["--request=impression_id", "--feedback-delay=10m"],
)
LOGS = (AVAZU, KUAIRAND, NEWS)
