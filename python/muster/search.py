"""The values that an experiment may give a parameter. Anything else in their place is a constant."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Range:
    """With the keys of a parameter in a spec. The scheduler checks them at submit."""

    keys: Mapping[str, object]


@dataclass(frozen=True)
class Choice:
    values: tuple[object, ...]


def _range(**keys: object) -> Range:
    return Range({name: value for name, value in keys.items() if value is not None})


def double(min: float, max: float, step: float | None = None, *, log: bool = False) -> Range:
    """Both bounds are included. With `log`, each factor of ten is as likely as another."""
    return _range(type="float", min=min, max=max, step=step, log=log)


def int(
    min: builtins.int, max: builtins.int, step: builtins.int | None = None, *, log: bool = False
) -> Range:
    return _range(type="int", min=min, max=max, step=step, log=log)


def normal(
    mean: float,
    stddev: float,
    *,
    min: float | None = None,
    max: float | None = None,
    step: float | None = None,
) -> Range:
    """Without bounds, it is cut off 4 `stddev` from the mean."""
    return _range(type="float", distribution="normal", mean=mean, stddev=stddev, min=min, max=max, step=step)


def log_normal(
    mean: float,
    stddev: float,
    *,
    min: float | None = None,
    max: float | None = None,
    step: float | None = None,
) -> Range:
    """`mean` and `stddev` are those of the natural logarithm. The bounds are the value's own."""
    return Range({**normal(mean, stddev, min=min, max=max, step=step).keys, "log": True})


def categorical(values: Iterable[object]) -> Choice:
    """A function gets the very object, and a command its text."""
    if isinstance(values, (str, bytes)):
        raise TypeError(f"categorical takes a list of values, as in [{values!r}]")
    return Choice(tuple(values))
