"""One entry of a search space: a fixed value, choices or a range, perhaps under a condition."""

from collections.abc import Mapping
from typing import Any, Self, cast

from optuna import Trial
from pydantic import field_validator, model_validator

from autoctr.config import Config, Value

_LOG_FLOOR = 3e-5
_ZERO_BELOW = 1e-4
"""A `log` range from 0 is drawn from this share of its top upwards, and its lowest draws stand for 0."""


class Parameter(Config):
    choices: tuple[Value, ...] = ()
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    when: dict[str, tuple[Value, ...]] = {}  # noqa: RUF012
    """It is drawn only if these earlier parameters have the listed values."""

    @classmethod
    def long_form(cls, entry: Any) -> Any:
        """`8` and `[8, 16]` are short for `{choices: [...]}`."""
        return entry if isinstance(entry, dict | cls) else {"choices": _as_list(entry)}

    @field_validator("choices", mode="before")
    @classmethod
    def _listed_choices(cls, choices: Any) -> Any:
        return _as_list(choices)

    @field_validator("when", mode="before")
    @classmethod
    def _listed_conditions(cls, when: Any) -> Any:
        return {name: _as_list(values) for name, values in when.items()} if isinstance(when, dict) else when

    @model_validator(mode="after")
    def _is_choices_or_range(self) -> Self:
        if self.choices and (self.low, self.high, self.log) == (None, None, False):
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give a value, a list of choices, or both `low` and `high`")
        if self.low > self.high:
            raise ValueError(f"`low` ({self.low}) is above `high` ({self.high})")
        if self.log and (self.low < 0 or self.high <= 0):
            raise ValueError(f"a `log` range must start at 0 or above, and end above 0, not at {self.low}")
        return self

    def convert(self, convert: Any) -> "Parameter":
        """Return the parameter with each choice or bound passed through `convert`."""
        if self.choices:
            return self.replace(choices=tuple(dict.fromkeys(map(convert, self.choices))))
        low = convert(self.low)
        high = convert(self.high)
        return self.replace(
            low=low, high=high, log=self.log and high > 0 and (low > 0 or isinstance(low, float))
        )

    def allows(self, value: Value) -> bool:
        if self.low is None or self.high is None:
            return value in self.choices
        return not isinstance(value, str) and self.low <= value <= self.high

    def as_drawn(self, value: Any) -> Any:
        """Return what Optuna must draw for the trial to get this value."""
        return (self.high or 0) * _LOG_FLOOR if self._has_log_zero and value == 0 else value

    @property
    def _has_log_zero(self) -> bool:
        return self.log and self.low == 0

    def suggest(self, name: str, trial: Trial) -> Value:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return trial.suggest_int(name, self.low, self.high, log=self.log)
        if self.low is not None and self.high is not None:
            drawn = trial.suggest_float(name, self.as_drawn(self.low), self.high, log=self.log)
            return 0.0 if self._has_log_zero and drawn < self.high * _ZERO_BELOW else drawn
        if len(self.choices) == 1:
            return self.choices[0]
        return cast(Value, trial.suggest_categorical(name, self.choices))


def allowed(values: Mapping[str, Value], parameters: Mapping[str, Parameter]) -> dict[str, Value]:
    """An earlier trial's `n_pairs`, for one, is no longer a choice once more pairs have been found."""
    return {name: v for name, v in values.items() if name in parameters and parameters[name].allows(v)}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]
