"""A search's prepared data, wherever it is: in the cache, in the search's storage, or still in files."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from autoctr.api.home import cache_folder, data_folder
from autoctr.api.reading import with_tables
from autoctr.api.search_record import require_same_problem
from autoctr.dataset.prepared import FACTS_FILE, Prepared, is_intact
from autoctr.dataset.preparing import input_digests, prepare, prepared_folder
from autoctr.errors import InputError
from autoctr.io.sources.source import Source, find_source
from autoctr.schema import ParseOptions
from autoctr.storage import Store, staged
from autoctr.training.metrics import require_measurable
from autoctr.tuning.executor import Executor
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import DATA, DataRecord, Record


def prepared_data(
    record: Record, manifest: Manifest, source: Source | None, executor: Executor, warn: Callable[[str], None]
) -> Prepared:
    folder = prepared_folder(cache_folder(), manifest.data_key)
    stored = record.remote / DATA if record.remote else None
    is_ready = is_intact(folder)
    if not is_ready and folder.exists():
        warn(f"The prepared rows in {folder} are damaged, and are replaced.")
    if not is_ready and stored and record.has_begun:
        is_ready = _fetch(stored, folder, warn)
    if not is_ready:
        if source is None:
            raise InputError(f"the search {manifest.name!r} needs its data, but {manifest.data} is gone")
        earlier = record.read(DataRecord)
        found = earlier.facts.features if earlier else None
        with executor.mapper(source.n_bytes, warn) as mapper:
            prepare(
                source, manifest.problem.columns, manifest.problem.seed, folder, found=found, mapper=mapper
            )
    prepared = Prepared.load(folder)
    if not record.has_begun:
        prepared.facts.require_settled()
    require_measurable(manifest.problem.metric, prepared.dataset.valid)
    if stored and not (record.has_begun and stored.sizes() == Store(folder).sizes()):
        _upload(Store(folder), stored)
    names = [encoder.field.name for encoder in prepared.encoder.fields]
    record.save(DataRecord(facts=prepared.facts, columns=prepared.encoder.schema, field_names=names))
    return prepared


def _fetch(stored: Store, folder: Path, warn: Callable[[str], None]) -> bool:
    """Copy the prepared rows from shared storage. Returns whether they are whole."""
    if not stored.versions(FACTS_FILE):
        return False
    with FileLock(f"{folder}.lock"), staged(folder) as draft:
        stored.copy_to(Store(draft), stored.names())
    if is_intact(folder):
        return True
    warn(f"The prepared rows in {stored.address} are damaged, and are replaced.")
    return False


def _upload(cache: Store, stored: Store) -> None:
    """The facts go last, so that they mark a whole copy."""
    stored.delete("")
    cache.copy_to(stored, [name for name in cache.names() if name != FACTS_FILE] + [FACTS_FILE])


def unchanged_source(record: Record, manifest: Manifest) -> Source | None:
    """The search's files, if this machine has them. Without them it goes on from its prepared rows."""
    try:
        schema = manifest.problem.columns
        parse_options = ParseOptions(encoding=schema.encoding)
        source = find_source(manifest.data, data_folder(), parse_options, may_download=False)
        source = with_tables(source.with_shown(schema), schema.joins, schema.joins_many, parse_options)
        digests = input_digests(source, schema)
    except InputError:
        return None
    if schema.text_encoder and not Path(schema.text_encoder).is_dir():  # The prepared rows carry it.
        digests = manifest.problem.files | digests
    if digests != manifest.problem.files and not record.has_begun:
        raise InputError(f"{manifest.data} has changed before it was prepared; run `autoctr search` again")
    advice = f"Restore {manifest.data}, or move it away to go on with the rows as they were prepared."
    require_same_problem(record, manifest, manifest.problem.replace(files=digests), advice)
    return source
