"""From what a user passes to `tune` to a spec's parameters, and to the arguments of a function's trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from muster._api import Json
from muster._function import Call
from muster.errors import InvalidJob
from muster.search import Choice, Range

# The keys below a spec's `tune`, less `parameters`.
KEYS = (
    "maximize",
    "minimize",
    "score",
    "goal",
    "algorithm",
    "early_stopping",
    "max_trials",
    "parallel",
    "max_failed",
    "seed",
    "metrics",
)
LONGEST_LABEL = 60

# Of each choice or constant: its values, by the text that stands for them.
Labels = dict[str, dict[str, object]]


def _labelled(name: str, values: Sequence[object]) -> dict[str, object]:
    labels: dict[str, object] = {}
    for position, value in enumerate(values):
        label = str(getattr(value, "__name__", value))
        is_plain = isinstance(value, (str, int, float))
        if is_plain and label in labels:
            raise InvalidJob(f"parameter {name!r}: {label!r} is listed twice", "remove one")
        if not is_plain and (
            label in labels or len(label) > LONGEST_LABEL or " at 0x" in label or "\n" in label
        ):
            label = f"{type(value).__name__}-{position}"
        labels[label] = value
    return labels


def describe(parameters: Mapping[str, object], for_function: bool) -> tuple[Json, Labels]:
    """Beside a command, lists and dicts mean what they do in a spec. A function gets them as they are."""
    if not isinstance(parameters, Mapping):
        raise InvalidJob(
            "the parameters are a dict", 'write, for example, {"lr": muster.search.double(0.001, 0.1)}'
        )
    described: Json = {}
    labels: Labels = {}
    for name, values in parameters.items():
        if isinstance(values, Range):
            described[name] = values.keys
        elif isinstance(values, Choice):
            labels[name] = _labelled(name, values.values)
            described[name] = {"values": list(labels[name])}
        elif for_function:
            labels[name] = _labelled(name, [values])
            described[name] = {"value": next(iter(labels[name]))}
        else:
            described[name] = values if isinstance(values, (list, tuple, Mapping)) else str(values)
    return described, labels


def bind(call: Call, described: Json, labels: Labels, objective: str) -> list[str]:
    """Makes each parameter an argument of the call. Returns what follows its command."""
    if twice := set(described) & set(call.kwargs):
        raise InvalidJob(f"{min(twice)} is both a parameter and in kwargs", "keep one")
    call.kwargs = {**call.kwargs, **{name: labels.get(name) for name in described}}
    call.searched = {name: "label" if name in labels else keys["type"] for name, keys in described.items()}
    call.objective = objective
    return [f"{name}={{{{{name}}}}}" for name in described]
