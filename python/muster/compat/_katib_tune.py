"""The manifest and the call that `KatibClient.tune` stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from muster import _function
from muster._api import Json
from muster.compat import _operator
from muster.compat._models import Model, model_class, to_document

CONTAINER = "training-container"


@dataclass
class TrainerResources:
    num_workers: int = 1
    num_procs_per_worker: int | str = 1
    resources_per_worker: Mapping[str, object] | None = None


def _parameter(kind: str, **space: object) -> Model:
    return model_class("V1beta1ParameterSpec")(
        parameter_type=kind, feasible_space=model_class("V1beta1FeasibleSpace")(**space)
    )


def _range(kind: str) -> Callable[..., Model]:
    def make(min: float, max: float, step: float | None = None) -> Model:
        return _parameter(kind, min=str(min), max=str(max), step=None if step is None else str(step))

    return make


class search:
    """A function gets these as text, as it does from Katib."""

    double = staticmethod(_range("double"))
    int = staticmethod(_range("int"))

    @staticmethod
    def categorical(list: Sequence[object]) -> Model:
        return _parameter("categorical", list=[str(value) for value in list])


def bind(objective: Callable[..., Any], parameters: Mapping[str, Any]) -> tuple[_function.Call, list[Json]]:
    """Returns the call, and the manifest's parameters."""
    searched = {name: value for name, value in parameters.items() if getattr(value, "feasible_space", None)}
    call = _operator.function_call(objective, {**parameters, **dict.fromkeys(searched)})
    call.searched = dict.fromkeys(searched, "text")
    return call, [{**to_document(value), "name": name} for name, value in searched.items()]


def _resources(given: object) -> Json:
    resources = to_document(given) or {}
    return (
        resources if {"limits", "requests"} & set(resources) else {"limits": resources, "requests": resources}
    )


def trial_template(
    names: Sequence[str], image: str | None, env: object, resources: object, deadline: int | None
) -> Json:
    is_gang = hasattr(resources, "num_workers")
    gang: Any = resources
    variables = (
        [{"name": name, "value": str(value)} for name, value in env.items()]
        if isinstance(env, Mapping)
        else env
    )
    container = {
        "image": image,
        "command": _function.UNDER_TORCHRUN if is_gang else _function.COMMAND,
        "args": [f"{name}=${{trialParameters.{name}}}" for name in names],
        "env": variables,
        "resources": _resources(gang.resources_per_worker if is_gang else resources),
    }
    if is_gang:
        replicas = {"Master": 1, "Worker": gang.num_workers - 1}
        trial = _operator.job_document(
            "PyTorchJob", {}, replicas, container, nprocPerNode=str(gang.num_procs_per_worker)
        )
        trial["spec"]["runPolicy"] = {"backoffLimit": 0, "activeDeadlineSeconds": deadline}
    else:
        pod = {"containers": [{"name": CONTAINER, **container}], "restartPolicy": "Never"}
        spec = {"template": {"spec": pod}, "backoffLimit": 0, "activeDeadlineSeconds": deadline}
        trial = {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}
    return {
        "primaryContainerName": "pytorch" if is_gang else CONTAINER,
        "trialParameters": [{"name": name, "reference": name} for name in names],
        "trialSpec": trial,
    }
