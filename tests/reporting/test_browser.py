"""The report as a browser draws it, on a phone and on a desktop."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from autoctr.dataset.facts import FoundFeature
from autoctr.reporting.page import render_report
from tests.stored import stored_search, with_many_trials, with_trial

pytestmark = pytest.mark.slow

SMALLEST_CHART_TEXT = """Math.min(...[...document.querySelectorAll("svg text")]
    .filter(text => text.checkVisibility() && text.getBoundingClientRect().width)
    .map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""
CUT_NAMES = """[...document.querySelectorAll(".bars th, .heat th")]
    .filter(cell => cell.scrollWidth > cell.clientWidth).map(cell => cell.textContent)"""


def test_everything_can_be_read_and_opened_at_both_widths(tmp_path, monkeypatch):
    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("there is no Chromium")
    record = stored_search(tmp_path)
    findings = record.findings()
    long_names = tuple(f"a_long_name_for_the_column_{name}" for name in findings.field_names)
    monkeypatch.setattr(record, "findings", lambda: findings.replace(field_names=long_names))
    summary = with_many_trials(record.summary())
    summary = with_trial(summary, 20, state="failed", reason="it broke", traceback="line 1\nKeyError: '<b>'")
    built = FoundFeature(
        name=f"total <b>{'value_' * 15}</b> of the purchases", loss_saved=0.01, standard_error=0
    )
    summary = summary.replace(rows=summary.rows.replace(features=(built,)))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        for width in (390, 1280):
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            page.set_content(render_report(record, summary))
            page.click("#leaderboard summary")
            assert "learning_rate" in page.inner_text("#leaderboard tbody tr")
            page.click("text=Trial 20 failed")
            assert page.inner_text("pre") == "line 1\nKeyError: '<b>'"
            assert page.evaluate(SMALLEST_CHART_TEXT) >= 12
            assert page.inner_text(".sentences th") == built.name
            assert page.evaluate(CUT_NAMES) == []
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert f"a gain of {summary.comparison.auc.gain:+.4f}" in page.inner_text(".lead")
