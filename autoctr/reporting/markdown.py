"""A search, a trial and a refit in Markdown, as the descriptions of their MLflow runs."""

import re
from collections.abc import Iterable

from autoctr.reporting import tables
from autoctr.reporting.outcomes import describe_progress, roles_of
from autoctr.reporting.tables import TextTable
from autoctr.tuning.record.summary import Refit, Summary, TrialSummary, describe_state, model_name

_MAX_BYTES = 5000
"""What every MLflow server takes in a tag."""
_N_FOUND = 3


def of_search(summary: Summary) -> str:
    warnings = [f"**Warning:** {_text(text)}" for text in (summary.rows.warnings if summary.rows else ())]
    if summary.comparison is None:
        return _document([_text(f"{describe_progress(summary)}."), *warnings])
    winner = summary.test or summary.valid
    assert winner is not None
    scores = f"On {summary.comparison.rows} rows: {winner.text}. {tables.describe_gain(summary)}"
    features = tables.feature_table(summary.features).rows
    blocks = [
        f"**{summary.comparison.sentence}** {_text(scores)}",
        *warnings,
        _text(" ".join(tables.result_notes(summary))),
        _table(tables.gain_table(summary)),
        *([_table(tables.label_table(winner, summary.comparison))] if winner.labels else []),
        _list("The winner", (f"{name} at {weight}" for name, weight in tables.member_table(summary).rows)),
        _list("Strongest interactions", (" x ".join(one.fields) for one in summary.interactions[:_N_FOUND])),
        _list("Strongest features", (name for name, _ in features[:_N_FOUND])),
        "The rest is in `report.html`, under Artifacts.",
    ]
    return _document(blocks)


def of_trial(trial: TrialSummary, summary: Summary) -> str:
    state = ", ".join([describe_state(trial), *roles_of(trial, summary)])
    sentences = [f"Trial {trial.number}, {model_name(trial)}: {state}."]
    if trial.curve and trial.state != "failed":
        sentences.append(f"On validation rows: {trial.scores.text}.")
    return _document([_text(" ".join(sentences))])


def of_refit(refit: Refit) -> str:
    origin = _text(tables.describe_refit(refit))
    if refit.comparison is None:
        return _document([origin])
    scores = _table(tables.head_to_head_table(refit.comparison))
    verdict = f"**{_text(refit.comparison.sentence)}**"
    return _document([f"{verdict} {origin}", scores, *map(_text, refit.comparison.notes)])


def _document(blocks: Iterable[str]) -> str:
    """A block that would not fit is left out whole."""
    document = ""
    for block in filter(None, blocks):
        if len(f"{document}{block}".encode()) <= _MAX_BYTES:
            document += f"{block}\n\n"
    return document.rstrip()


def _list(title: str, names: Iterable[str]) -> str:
    listed = "; ".join(map(_text, names))
    return listed and f"**{title}:** {listed}."


def _table(content: TextTable) -> str:
    """MLflow leaves no room between columns, so each cell ends on a wide space."""
    titles = [heading.removeprefix(">") for heading in content.headings]
    head, *body = ([f"{_text(cell)}&emsp;" for cell in row] for row in (titles, *content.rows))
    rules = ["--:" if heading.startswith(">") else ":--" for heading in content.headings]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rules, *body))


def _text(text: str) -> str:
    """Users' names stay text. Every dialect reads a character's number, but each its own escapes."""
    markup = r"[\\`*_~\[\]<>&|$#]|:(?=\S)|@(?!\d)|(?<=www)\."
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
