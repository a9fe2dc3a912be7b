"""The plain words in which built features are named."""

from autoctr.dataset.many_tables import stem_of
from autoctr.dataset.split.time_column import is_named_user
from autoctr.schema import ManyJoin

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
HALF_LIVES = {
    _MINUTE: "minute",
    10 * _MINUTE: "10 minutes",
    _HOUR: "hour",
    6 * _HOUR: "6 hours",
    _DAY: "day",
    7 * _DAY: "7 days",
    30 * _DAY: "30 days",
    90 * _DAY: "90 days",
    365 * _DAY: "year",
    5 * 365 * _DAY: "5 years",
}
_FILLERS = {"fixed", "inview", "shown"}
_NOT_OF_ROWS = {"data", "table", "log", "logs", "raw", "all", "history"}


class Words:
    """Gives each column and table a noun of its own."""

    def __init__(self) -> None:
        self._nouns: dict[str, str] = {}
        self._tables: list[str] = []

    def noun(self, column: str) -> str:
        """`household` for `household_id`, unless another column has that."""
        if column not in self._nouns:
            noun = " ".join(word for word in stem_of(column) if word not in _FILLERS)
            is_plain = noun and column.isascii() and not any(map(str.isdigit, column))
            self._nouns[column] = noun if is_plain and noun not in self._nouns.values() else column
        return self._nouns[column]

    def plural(self, column: str) -> str:
        return _plural(self.noun(column))

    def this(self, column: str) -> str:
        return f"{'by' if is_named_user(column) else 'of'} this {self.noun(column)}"

    def table(self, join: ManyJoin | None) -> str:
        """What its rows are: `transactions` for customer_transaction_data.csv."""
        stem = "showings" if join is None else "events" if join.is_frame else join.title.partition(".")[0]
        words = [word for word in stem.replace("_", " ").split() if word.lower() not in _NOT_OF_ROWS]
        words = [word for word in words if not is_named_user(word)]
        noun = _plural(" ".join(words) or "earlier event")
        self._tables.append(noun)
        n_alike = self._tables.count(noun)
        return noun if n_alike == 1 else f"{noun} {n_alike}"


def _plural(noun: str) -> str:
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{noun[:-1]}ies"
    return noun if noun.endswith("s") else f"{noun}s"
