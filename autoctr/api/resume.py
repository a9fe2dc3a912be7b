"""Goes on with a search that was interrupted, hurried or damaged, or extends a finished one."""

from pydantic import PositiveInt

from autoctr.api.data_options import PathName, Settings
from autoctr.api.driver import drive
from autoctr.api.home import existing_search_folder, explaining_full_disk, refit_names
from autoctr.api.notebook import observing
from autoctr.api.search_data import unchanged_source
from autoctr.api.search_record import open_record
from autoctr.api.summary import Summary
from autoctr.config import Config, parse_duration
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.tracking.registry import checked_registry_name
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest, Trainer


class _Options(Config):
    budget: PositiveInt | None


@leaving_host_alone()
def resume(
    name: str,
    *,
    budget: int | None = None,
    time: str | float | None = None,
    trainer: Settings | None = None,
    address: str | None = None,
    storage: PathName | None = None,
    register: str | None = None,
    _observer: Observer | None = None,
) -> Summary:
    """Go on with an interrupted search, or extend a finished one to a higher `budget`.

    With `storage`, the search need not be on this machine. What is not given stays as it was.
    """
    register = register and checked_registry_name(register)
    options = _Options.from_user({"budget": budget}, "bad option")
    time_limit = None if time is None else parse_duration(time, "the time limit")
    profile = None if trainer is None else Trainer.read(trainer)
    if name in refit_names():
        raise InputError(f"{name!r} is a refitted model, which has no trials to go on with")
    if storage is None:
        existing_search_folder(name)
    with (
        explaining_full_disk(),
        observing(_observer) as observer,
        open_record(name, str(storage) if storage else None, observer) as (record, storage_address),
    ):
        earlier = record.read(Manifest)
        if earlier is None:
            raise InputError(f"no search named {name!r} in {storage}")
        manifest = earlier.replace(
            budget=options.budget or earlier.budget,
            time_limit=time_limit or earlier.time_limit,
            trainer=profile or earlier.trainer,
            storage=storage_address,
        )
        source = unchanged_source(record, manifest)
        return Summary.of(drive(record, manifest, source, observer, address, register))
