"""The tutorial's way from raw tables to a served model, command by command, and its report in a browser."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import autoctr
from tests.manual import ROOT, blocks_of, copy_examples
from tests.processes import Command, free_port, run

pytestmark = [pytest.mark.slow, pytest.mark.starts_ray]

*WALK, REQUEST = (block.text for block in blocks_of(ROOT / "docs" / "tutorial.md") if block.language == "sh")
MAKE, *STEPS, SERVE = map(shlex.split, "".join(WALK).splitlines())
HOSTILE = "</title></svg><img src=x onerror=alert(1)> {{ 7*7 }}"
SETTINGS = {"AUTOCTR_HOME": "", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    run(*MAKE, program=[], cwd=copy_examples(folder), env=SETTINGS)
    # The shelf is in a planted pair, so this name reaches every figure.
    items = pd.read_csv(folder / "items.csv").rename(columns={"shelf": HOSTILE})
    items.to_csv(folder / "items.csv", index=False)
    for step in STEPS:
        done = run(*step, program=[], cwd=folder, env=SETTINGS)
        assert not re.search("Warning|WARNING|INFO", done.stdout + done.stderr)
    return folder


def test_the_served_model_scores_raw_json_as_the_folder_does(walked):
    port = free_port()
    command = REQUEST.replace(SERVE[-1], str(port)).replace("curl", "curl --noproxy '*'")
    with Command(*SERVE[:-1], port, program=[], cwd=walked, env=SETTINGS) as server:
        server.wait_for_text("Serving model at")
        answer = json.loads(run("-c", command, program=["sh"]).stdout)
    request = json.loads(shlex.split(REQUEST)[-1])
    rows = pd.DataFrame(request["context"] | request["candidates"])
    expected = autoctr.load(walked / "model").predict(rows)
    assert answer["predictions"]["probability"] == pytest.approx(expected, abs=1e-5)
    assert pd.read_csv(walked / "scores.csv").shape == (len(pd.read_csv(walked / "next-week.csv")), 3)


def test_the_search_builds_the_planted_feature(walked, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(walked / "autoctr-runs"))
    assert any("by this user of this" in feature.name for feature in autoctr.show("shop").rows.features)


def test_the_report_needs_no_network_sorts_and_keeps_names_as_text(walked):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        page, requests, errors = (
            playwright.chromium.launch(executable_path=browser).new_page(offline=True),
            [],
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda message: errors.append(message))
        page.goto(address := (walked / "report.html").as_uri())
        assert page.inner_text("h1") == "The winner beats the tuned baseline."
        assert (page.locator("svg").count(), page.locator("img").count()) == (4, 0)
        assert page.locator(".bars th", has_text=HOSTILE).count() >= 2

        def column(number):
            return [
                float(text) for text in page.locator(f"#leaderboard td:nth-child({number})").all_inner_texts()
            ]

        page.click("#leaderboard >> text=Trial")
        assert column(1) == list(range(6))
        page.click("#leaderboard >> text=AUC")
        assert column(3) == sorted(column(3), reverse=True)
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert (requests, errors) == ([address], [])
