"""Searches that are killed, interrupted or starved of disk."""

import os
import signal
import subprocess
import time

import pytest

from autoctr.api.show import show
from autoctr.dataset.prepared import Prepared
from autoctr.storage import Store
from autoctr.training.metrics import Progress
from autoctr.training.run import RunOptions
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from tests.processes import Command, is_alive, run
from tests.support import LONG_SPACE, is_mid_trial, mlflow_runs, trials_of

pytestmark = [pytest.mark.slow, pytest.mark.starts_ray]


def unbroken_curve(home, name, trial, tmp_path):
    """The validations that this trial has when nothing disturbs it."""
    record, fresh = Record(home / "searches" / name), Record(tmp_path / f"unbroken-{trial.number}")
    manifest = record.read(Manifest)
    prepared = Prepared.load(home / "cache" / manifest.data_key / "data")
    fixed = manifest.problem.replace(space={"plugins": ["tests.paced_block"], "parameters": trial.params})
    study = Study(fresh, SearchSetup.of(manifest.replace(problem=fixed), prepared, record.findings()))
    plan = [study.next_plan() for _ in range(trial.number + 1)][-1]
    events = run_trial(plan, prepared.dataset, Store(fresh.folder), RunOptions())
    return [event.scores for event in events if isinstance(event, Progress)]


def test_kills_at_every_stage_lose_and_repeat_nothing(log_file, home, tmp_path):
    (tmp_path / "space.yaml").write_text(LONG_SPACE + "interactions: {autofis: {}, crosses: {}}")
    search = ["search", log_file, "--budget", 4, "--space", tmp_path / "space.yaml"]
    folder, finished = home / "searches" / "clicks", {}

    def kill_when(command, condition, what, gently=False):
        with Command(*command) as driver:
            driver.wait_until(lambda: condition(driver.stderr), what)
            if gently:
                driver.process.terminate()
                assert driver.wait() == 130
                assert driver.stderr.endswith("Go on with: autoctr resume clicks\n")
        assert show("clicks").state == "interrupted"
        finished.update({t.number: t for t in trials_of("clicks") if t.state != "running"} | finished)
        return driver

    kill_when(search, lambda output: "Preparing" in output, "preparing")
    kill_when(
        ["resume", "clicks"], lambda output: "Searching pairs" in output, "the gate search", gently=True
    )
    driver = kill_when(search, lambda output: "Searching crosses" in output, "the cross search")
    assert "Tuning the baseline" not in driver.stderr
    driver = kill_when(search, lambda _: is_mid_trial("clicks", n_finished=1), "the middle of a trial")
    assert "Searching pairs" not in driver.stderr
    caught = next(trial for trial in trials_of("clicks") if trial.state == "running" and trial.curve)
    assert (folder / "trials" / str(caught.number) / "checkpoints" / "checkpoint.pt").exists()
    kill_when(["resume", "clicks"], lambda output: "Choosing the winner" in output, "finishing", gently=True)
    run(*search)

    summary = show("clicks")
    assert (summary.state, [trial.state for trial in summary.trials]) == ("finished", ["complete"] * 4)
    assert {trial.number: trial for trial in summary.trials} == finished
    resumed = summary.trials[caught.number]
    assert [point.scores for point in resumed.curve] == unbroken_curve(home, "clicks", resumed, tmp_path)
    assert not list(folder.rglob("checkpoint.pt"))
    _, parents, children = mlflow_runs(home, "clicks")
    assert [run.info.status for run in parents + children] == ["FINISHED"] * 5


@pytest.mark.parametrize(
    ("stage", "stop"),
    [("Starting Ray", signal.SIGINT), ("trials", signal.SIGINT), ("trials", signal.SIGTERM)],
)
def test_a_signal_exits_130_with_the_resume_command_and_leaves_no_process(stage, stop, log_file, long_space):
    with Command("search", log_file, "--space", long_space) as driver:
        if stage == "trials":
            driver.wait_until(lambda: is_mid_trial("clicks"), "a trial")
            assert show("clicks").state == "running"
            assert "already running" in run("resume", "clicks", status=2).stderr
            (raylet,) = (process for process in driver.descendants() if process.name() == "raylet")
            assert os.getpgid(raylet.pid) != driver.process.pid
        else:
            driver.wait_until(lambda: len(driver.descendants()) >= 3, "Ray's first processes")
        started = driver.descendants()
        os.killpg(driver.process.pid, stop)
        assert driver.wait() == 130
        assert [process for process in started if is_alive(process)] == []
    assert driver.stderr.endswith("Go on with: autoctr resume clicks\n")
    assert "Traceback" not in driver.stderr
    assert show("clicks").state == "interrupted"


def test_a_full_disk_stops_the_search_cleanly_and_it_resumes(log_file, long_space, home):
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", home], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        with Command("search", log_file, "--budget", 3, "--space", long_space) as driver:
            driver.wait_until(lambda: is_mid_trial("clicks"), "a trial")
            with (home / "filler").open("wb", buffering=0) as filler:
                while driver.process.poll() is None:
                    try:
                        filler.write(bytes(4096))
                    except OSError:
                        time.sleep(0.001)
            assert driver.wait() == 1
        assert "the disk is full" in driver.stderr
        assert "autoctr resume clicks" in driver.stderr
        assert "Traceback" not in driver.stderr
        (home / "filler").unlink()
        run("resume", "clicks")
        assert [trial.state for trial in trials_of("clicks")] == ["complete"] * 3
        assert len(mlflow_runs(home, "clicks")[2]) == 3
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)
