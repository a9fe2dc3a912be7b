"""Prepares rows as the command line would, so that tests can paste the flags that a message gives."""

import re
import shlex

from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.tuning.observer import Observer


def prepared_with(data, folder, **options):
    reading = read_data(data, DataOptions(**options), Observer())
    key = data_key(reading.source, reading.schema, 0)
    return prepare(reading.source, reading.schema, 0, prepared_folder(folder / "cache", key))


def advised(facts, flag):
    """The values that the objections give this flag."""
    lines = re.findall(rf": ({flag} .*)", "\n".join(facts.objections))
    return [value for line in lines for value in shlex.split(line)[1::2]]
