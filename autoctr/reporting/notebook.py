"""A search in a few lines of text, or as a small block of HTML for a notebook."""

from html import escape

from autoctr.reporting import tables
from autoctr.reporting.outcomes import describe_progress
from autoctr.reporting.tables import TextTable
from autoctr.tuning.record.summary import Summary, ranked

_N_TRIALS = 5


def as_text(summary: Summary) -> str:
    lines = [f"{describe_progress(summary)}."]
    scores = summary.test or summary.valid or (summary.best and summary.best.scores)
    if scores:
        rows = "test" if summary.test else "validation"
        lines.append(f"On {rows} rows: {scores.text}.")
    lines += _verdict(summary)
    if n_warnings := len(_warnings(summary)):
        lines.append(f"Warnings: {n_warnings}, in `.rows.warnings`.")
    return "\n".join(lines)


def as_html(summary: Summary) -> str:
    parts = [f"<p><b>{escape(describe_progress(summary))}.</b> {escape(' '.join(_verdict(summary)))}</p>"]
    notes = tables.result_notes(summary) if summary.comparison else []
    if summary.comparison:
        parts += [_table(tables.shipped_table(summary)), _table(tables.gain_table(summary))]
    if (winner := summary.test or summary.valid) and winner.labels:
        parts.append(_table(tables.label_table(winner, summary.comparison)))
    if summary.refit and summary.refit.comparison:
        parts.append(_table(tables.head_to_head_table(summary.refit.comparison)))
        notes += summary.refit.comparison.notes
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in _warnings(summary)]
    if summary.best:
        parts.append(
            _table(tables.trial_table(ranked(summary.trials, summary.metric)[:_N_TRIALS], summary.metric))
        )
    parts.append(
        "<p><code>.predict(rows)</code> scores rows, and <code>.frame()</code> gives the leaderboard.</p>"
    )
    return "\n".join(parts)


def _verdict(summary: Summary) -> list[str]:
    comparison = summary.refit.comparison if summary.refit else summary.comparison
    return [comparison.sentence] if comparison else list(summary.damage)


def _warnings(summary: Summary) -> tuple[str, ...]:
    return summary.rows.warnings if summary.rows else ()


def _table(content: TextTable) -> str:
    sides = ["right" if heading.startswith(">") else "left" for heading in content.headings]

    def line(tag: str, cells: list[str]) -> str:
        inner = (
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(inner)}</tr>"

    head = line("th", [heading.removeprefix(">") for heading in content.headings])
    body = "".join(line("td", row) for row in content.rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
