"""Gives a stored model the outcomes of a file, without training."""

from autoctr.api.finding_models import stored_folder
from autoctr.api.reading import opened_for
from autoctr.data.encoding.feedback import timeline_of
from autoctr.data.prepared.clock import describe_time
from autoctr.data.schema import ParseOptions
from autoctr.errors import InputError
from autoctr.serving.folder import load_encoder
from autoctr.serving.observed import observe_in_folder


def observe_file(model: str, file: str, parse_options: ParseOptions) -> tuple[int, str]:
    """Returns the number of rows, and the time of the latest outcome that the model now knows."""
    folder = stored_folder(model)
    if folder is None:
        raise InputError(f"the search {model!r} has not finished, so it has no stored model yet")
    encoder = load_encoder(folder)
    timeline_of(encoder)  # Refuses before the file is opened.
    table = opened_for(encoder, file, parse_options, labelled=True)
    n_rows, encoder = observe_in_folder(folder, encoder, table)
    return n_rows, describe_time(encoder.latest_outcome)
