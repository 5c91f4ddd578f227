"""Stand-ins for the classes that Kubernetes's and Kubeflow's clients generate."""

from __future__ import annotations

import datetime
import functools
import pprint
import re
from collections.abc import Mapping
from typing import Any

# Their keys are the user's.
MAPS = re.compile(r"labels|annotations|limits|requests|nodeSelector|replicaStatuses|\w+ReplicaSpecs")


class Model:
    """It has whatever fields it is given, and None for all others. The scheduler checks them at submit."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name.startswith("_"):
            raise AttributeError(name)
        return None

    def to_dict(self) -> dict[str, Any]:
        return {name: _unfold(value) for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return pprint.pformat(self.to_dict())


def _unfold(value: object) -> object:
    if isinstance(value, Model):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _unfold(each) for key, each in value.items()}
    return list(map(_unfold, value)) if isinstance(value, list) else value


@functools.cache
def model_class(name: str) -> type[Model]:
    """For a module's `__getattr__`."""
    if not re.match("(KubeflowOrg)?V1(beta1)?[A-Z]", name):
        raise AttributeError(f"muster.compat has no {name!r}")
    return type(name, (Model,), {})


def parse_time(text: str) -> datetime.datetime:
    return datetime.datetime.fromisoformat(text[:19]).replace(tzinfo=datetime.timezone.utc)


def to_document(value: object) -> Any:  # noqa: ANN401
    """From these models, or the real ones, to a manifest's dicts."""
    if isinstance(value, Model):
        fields = {
            re.sub("_(.)", lambda found: found[1].upper(), name): each for name, each in vars(value).items()
        }
    elif hasattr(value, "attribute_map"):
        fields = {key: getattr(value, name) for name, key in value.attribute_map.items()}
    elif isinstance(value, Mapping):
        fields = dict(value)
    elif isinstance(value, (list, tuple)):
        return list(map(to_document, value))
    else:
        return value.isoformat() if isinstance(value, datetime.datetime) else value
    return {key: to_document(each) for key, each in fields.items() if each is not None}


def from_document(value: object, key: str = "") -> Any:  # noqa: ANN401
    if isinstance(value, list):
        return list(map(from_document, value))
    if isinstance(value, str) and key.endswith(("Time", "Timestamp")):
        return parse_time(value)
    if not isinstance(value, dict):
        return value
    if MAPS.fullmatch(key):
        return {name: from_document(each) for name, each in value.items()}
    return Model(
        **{
            re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower(): from_document(each, name)
            for name, each in value.items()
        }
    )
