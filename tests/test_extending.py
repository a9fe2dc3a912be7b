"""A reader, a sampler or a cross proposer is one class, and defining it is all that it takes."""

import optuna
import pyarrow as pa
import pytest

from autoctr.io.readers.files import READERS, FileTable
from autoctr.io.readers.formats import open_table
from autoctr.tuning.interactions.proposers import PROPOSERS, Proposer
from autoctr.tuning.space.samplers import SAMPLERS, Sampler
from autoctr.tuning.space.space import Space


@pytest.fixture(autouse=True)
def _registries_restored():
    readers = list(READERS)
    yield
    READERS[:] = readers
    for registry in (SAMPLERS, PROPOSERS):
        registry.pop("mine", None)


@pytest.mark.parametrize("name", ["log.words", "log"])
def test_a_reader_is_found_by_suffix_or_by_first_line(tmp_path, name):
    class WordsTable(FileTable):
        suffixes, first_line, names = (".words",), "WORDS .*", ["word"]

        def _read_batches(self):
            yield pa.record_batch([self.path.read_text().split()[1:]], names=self.names)

    (tmp_path / name).write_text("WORDS a b")
    assert open_table(tmp_path / name).head(5).to_pydict() == {"word": ["a", "b"]}


def test_a_space_can_name_a_new_sampler_and_proposer():
    content = {
        "parameters": {},
        "strategy": {"sampler": "mine"},
        "interactions": {"crosses": {"method": "mine"}},
    }
    with pytest.raises(ValueError, match="'mine' is unknown"):
        Space.model_validate(content)

    class Halton(Sampler, name="mine"):
        def for_optuna(self):
            return optuna.samplers.QMCSampler(seed=self.seed)

    class FirstPair(Proposer, method="mine"):
        def propose(self, n, chosen, known):
            return [(0, 1)]

    space = Space.model_validate(content)
    assert SAMPLERS[space.strategy.sampler] is Halton
    assert PROPOSERS[space.interactions.crosses.method] is FirstPair
