"""Proposes a request's size, and the standing of a row's strongest numbers within it."""

from collections.abc import Iterator, Sequence

from autoctr.config import describe_age
from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.errors import InputError
from autoctr.features.requests import CounterClicks, CounterSignal, RequestDistance, RequestRank, RequestSize


def request_column(proposals: Proposals) -> str | None:
    """The column that marks requests, if the model will score them whole."""
    schema = proposals.schema
    request = schema.single("request")
    if schema.whole_requests and request is None:
        raise InputError("--whole-requests needs the column that marks a request; name it with --request")
    if request and not schema.whole_requests:
        proposals.remarks.notes.append(
            f"If the model will score whole requests, as {request.name!r} marks them, pass --whole-requests: "
            "a row's rank within its request often says much."
        )
    return request.name if request and schema.whole_requests else None


def propose_size(proposals: Proposals, request: str) -> None:
    proposals.propose(RequestSize(name="size of the request", of=(request,)))


def propose_clicks(proposals: Proposals) -> None:
    """Counters have a count and a rate, whose product trees and networks are slow to find."""
    for counters, whose, spans in _live_counters(proposals):
        for place, span in enumerate(spans):
            proposals.propose(
                CounterClicks(name=f"clicks {whose}, last {span}", of=(counters,), half_life=place)
            )


def add_counter_signals(proposals: Proposals) -> list[str]:
    """Returns their names."""
    names = []
    for counters, whose, spans in _live_counters(proposals):
        phrases = [f"{what} {whose}, last {span}" for what in ("outcomes", "click rate") for span in spans]
        phrases += [f"time since the first outcome {whose}", f"recency of the last outcome {whose}"]
        for signal, phrase in enumerate(phrases):
            names.append(proposals.add(CounterSignal(name=phrase, of=(counters,), signal=signal)))
    return list(dict.fromkeys(names))


def _live_counters(proposals: Proposals) -> Iterator[tuple[str, str, list[str]]]:
    """Each one's name, and the words for its key and its half-lives.

    Frozen counters change when a model learns from more rows, and built values do not.
    """
    encoder = proposals.rows.encoder
    if encoder.timeline and encoder.is_live:
        spans = [describe_age(half_life) for half_life in encoder.timeline.half_lives]
        for field in (encoder.fields[index].field for index in encoder.counters):
            parts = [encoder.fields[part].field.name for part in field.parts] or [field.name]
            yield field.counters_name, " ".join(map(proposals.words.this, parts)), spans


def propose_standings(proposals: Proposals, request: str, numbers: Sequence[str]) -> None:
    for number in numbers:
        proposals.propose(RequestRank(name=f"rank in the request of {number}", of=(request, number)))
        proposals.propose(
            RequestDistance(name=f"{number}, less its mean in the request", of=(request, number))
        )
