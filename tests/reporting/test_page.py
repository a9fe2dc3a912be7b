import yaml

from autoctr.reporting import charts
from autoctr.reporting.page import render_report
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import tune_baseline
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.record import DataRecord, Record
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from autoctr.tuning.workers import Workers
from tests.services import QUICK_GRID
from tests.support import QUICK_SPACE, manifest_for


def test_there_is_a_page_at_every_moment_of_a_search(prepared, data, tmp_path):
    record, manifest = Record(tmp_path), manifest_for(prepared, yaml.safe_load(QUICK_SPACE), budget=20)
    record.save(manifest)

    def page():
        return render_report(record, record.summary())

    assert "No trial has ended yet" in page()
    facts = prepared.facts.replace(warnings=("Possible leak: <b>x</b>",))
    record.save(DataRecord(facts=facts, columns=prepared.encoder.schema, field_names=[]))
    record.save(tune_baseline(data, data, Workers(), record.trials, RunOptions(), QUICK_GRID))
    study = Study(record, SearchSetup.of(manifest, prepared, Findings()))
    running = study.next_plan()
    assert "Possible leak: &lt;b&gt;x&lt;/b&gt;" in page()
    study.on_trial_event(running.number, next(run_trial(running, data, record.trials, RunOptions())))
    for number in range(9):
        plan = study.next_plan()
        all(
            study.on_trial_event(plan.number, event)
            for event in run_trial(plan, data, record.trials, RunOptions())
        )
        if not number:
            assert "Too few trials are complete" in page()
    last_page = page()
    for text in ("No winner yet", "what sets the best trials apart", ">running<"):
        assert text in last_page

    summary = record.summary()
    *others, last = summary.trials
    resumed_next_day = summary.replace(trials=(*others, last.replace(finished_at=last.finished_at + 86_400)))
    assert charts.progress(resumed_next_day).axes[0].get_xlim()[1] < 60
