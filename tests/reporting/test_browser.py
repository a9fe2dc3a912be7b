"""The report as a browser draws it, on a phone and on a desktop."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from autoctr.dataset.facts import FoundFeature
from autoctr.reporting.page import render_report
from autoctr.tuning.record.record import Record
from tests.stored import with_many_trials, with_trial

pytestmark = pytest.mark.slow

SMALLEST_CHART_TEXT = """Math.min(...[...document.querySelectorAll("svg text")]
    .filter(text => text.checkVisibility() && text.getBoundingClientRect().width)
    .map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""
CLIPPED = """[...document.querySelectorAll("html, .scroll, th, td")]
    .filter(part => part.scrollWidth > part.clientWidth + 1).map(part => part.innerText.slice(0, 60))"""
BAR_LENGTHS = """[...document.querySelectorAll(".bars")]
    .map(list => [...list.querySelectorAll("span")].map(bar => parseFloat(bar.style.width)))"""
BUILT = tuple(
    FoundFeature(
        name=f"total <b>{'value_' * 15}</b> of {n} purchases", loss_saved=n / 100, standard_error=0.001
    )
    for n in (1, 3, 2)
)


@pytest.fixture(scope="module")
def page():
    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path).new_page(offline=True)


@pytest.fixture(scope="module")
def crowded(record, summary):
    """The report of a search with long names, and with trials of every sort."""
    findings = record.findings()
    long_names = tuple(f"a_long_name_for_the_column_{name}" for name in findings.field_names)
    renamed = Record(record.folder)
    renamed.findings = lambda: findings.replace(field_names=long_names)
    summary = with_many_trials(summary)
    summary = with_trial(summary, 20, state="failed", reason="it broke", traceback="line 1\nKeyError: '<b>'")
    summary = with_trial(summary, 21, state="pruned", sample_rows=100)
    errors = dict.fromkeys(summary.diagnostics.importances, 0.01)
    diagnostics = summary.diagnostics.replace(importance_errors=errors)
    return render_report(
        renamed, summary.replace(rows=summary.rows.replace(features=BUILT), diagnostics=diagnostics)
    )


def assert_legible(page):
    for width in (390, 870, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CLIPPED) == []
        assert width == 870 or page.evaluate(SMALLEST_CHART_TEXT) >= 12
    for lengths in page.evaluate(BAR_LENGTHS):
        assert lengths == sorted(lengths, reverse=True)
        assert lengths[0] <= 100


def test_everything_can_be_read_and_opened_at_every_width(page, crowded, summary):
    page.set_content(crowded)
    page.click("#leaderboard summary")
    first = page.inner_text("#leaderboard tbody tr")
    assert all(text in first for text in ("learning_rate", "best trial", f"{summary.rows.n_train:,}"))
    page.click("text=Trial 20 failed")
    assert page.inner_text("pre") == "line 1\nKeyError: '<b>'"
    assert page.locator("#leaderboard tbody tr:visible").count() == 12
    page.click("text=Show all 50 trials")
    assert page.inner_text("#leaderboard tr:has-text('pruned') [data-title=Rows]") == "100"
    assert_legible(page)

    assert page.inner_text(".sentences th") == BUILT[1].name
    rise = summary.diagnostics.importances["ad"]
    assert f"{rise:.4f} ± 0.0196" in page.inner_text("section:has-text('Field importance')")
    assert page.locator("#pairs li").count() == 4
    gain = summary.comparison.auc
    expected = f"a gain of {gain.gain:+.4f} (95% interval: {gain.low:+.4f} to {gain.high:+.4f})"
    assert expected in page.inner_text(".lead")


def test_a_first_click_on_any_heading_puts_the_best_first(page, crowded):
    page.set_content(crowded)
    is_higher_better = {
        "Trial": False,
        "AUC": True,
        "Log loss": False,
        "Rows": True,
        "ms": False,
        "MB": False,
    }
    for title, is_falling in (is_higher_better | {"Training rows/s": True}).items():
        for expected in (is_falling, not is_falling):
            page.click(f"#leaderboard button:text-is('{title}')")
            cells = page.locator(f"#leaderboard td[data-title='{title}']")
            values = cells.evaluate_all("cells => cells.map(cell => Number(cell.dataset.value))")
            assert values == sorted(values, reverse=expected)
            assert values[0] != values[-1]
    page.click("#leaderboard button:text-is('State')")
    assert "best trial" in page.inner_text("#leaderboard tbody tr")


@pytest.mark.parametrize("name", ["several", "retrieval"])
def test_other_tasks_are_as_legible_and_list_their_members(page, kinds, name):
    summary = kinds[name].summary()
    page.set_content(render_report(kinds[name], summary))
    assert_legible(page)
    weights = [f"{member.weight:.2f}" for member in summary.winner]
    assert page.locator("#members td:last-child").all_inner_texts() == weights
