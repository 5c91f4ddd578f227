"""A number that a job reports again and again."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from muster._api import Json


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


@dataclass(frozen=True)
class Metric:
    """NaN stands for what is not finite. `steps` and `values` have up to 1,000 evenly spaced reports.

    `axis` says what the steps count: the program's own "step" or "epoch", or else each "report".
    """

    name: str
    latest: float
    min: float
    max: float
    count: int
    steps: list[float] = field(repr=False)
    values: list[float] = field(repr=False)
    axis: str = "report"


def metric_of(info: Json) -> Metric:
    return Metric(
        info["name"],
        _number(info["latest"]),
        _number(info["min"]),
        _number(info["max"]),
        info["count"],
        [point["step"] for point in info["points"]],
        [_number(point["value"]) for point in info["points"]],
        info["axis"],
    )
