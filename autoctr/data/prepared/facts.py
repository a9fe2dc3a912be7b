"""What preparing found and decided."""

from autoctr.config import Config

FORMAT = 2


class DataFacts(Config):
    format: int = FORMAT
    n_train: int
    n_valid: int
    n_test: int
    click_rate: float
    split: str
    """How the rows were split: as given, by time or at random."""
    seed: int
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
