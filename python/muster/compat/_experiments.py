"""Muster's experiments and trials, as the objects that Katib's client returns."""

from __future__ import annotations

import json

from muster._api import Json
from muster.compat._jobs import document_of

API_VERSION = "kubeflow.org/v1beta1"
# Each state's condition, and its key in an experiment's status.
TRIAL_STATES = {
    "PENDING": ("Created", "Pending"),
    "RUNNING": ("Running", "Running"),
    "SUCCEEDED": ("Succeeded", "Succeeded"),
    "EARLY_STOPPED": ("EarlyStopped", "EarlyStopped"),
    "FAILED": ("Failed", "Failed"),
    "METRIC_MISSING": ("MetricsUnavailable", "MetricsUnavailable"),
    "CANCELLED": ("Killed", "Killed"),
}


def as_text(number: float | None) -> str:
    return "unavailable" if number is None else json.dumps(number)


def declared_metrics(experiment: Json) -> list[str]:
    search = experiment["spec"]["tune"]
    return list(dict.fromkeys([search["objective"], *search["metrics"]]))


def trial_name(experiment: Json, trial: Json) -> str:
    """Its job's."""
    return f"{experiment['name']}-{trial['trial']}"


def _assignments(experiment: Json, trial: Json) -> list[Json]:
    return [
        {"name": each["name"], "value": trial["values"][each["name"]]} for each in experiment["parameters"]
    ]


def _observation(experiment: Json, trial: Json) -> Json:
    reports = {each["name"]: each for each in trial["reports"]}
    return {
        "metrics": [
            {
                "name": name,
                **{key: as_text(reports.get(name, {}).get(key)) for key in ("latest", "max", "min")},
            }
            for name in declared_metrics(experiment)
        ]
    }


def _status(kind: str, info: Json, started_at: str | None, last: str) -> Json:
    found = [("Created", True, info["submitted_at"])]
    if started_at:
        found.append(("Running", not info["ended_at"], started_at))
    if info["ended_at"]:
        found.append((last, True, info["ended_at"]))
    conditions = [
        {
            "type": name,
            "status": str(holds),
            "reason": kind + name,
            "message": (name == last and info["message"]) or f"{kind} is {name.lower()}",
            "lastUpdateTime": time,
            "lastTransitionTime": time,
        }
        for name, holds, time in found
    ]
    return {"conditions": conditions, "startTime": info["submitted_at"], "completionTime": info["ended_at"]}


def _metadata(experiment: Json, name: str, info: Json) -> Json:
    return {"name": name, "namespace": experiment["project"], "creationTimestamp": info["submitted_at"]}


def optimal_trial(experiment: Json) -> Json | None:
    best = experiment["best"]
    return best and {
        "bestTrialName": trial_name(experiment, best),
        "parameterAssignments": _assignments(experiment, best),
        "observation": _observation(experiment, best),
    }


def trial_view(experiment: Json, trial: Json) -> Json:
    metadata = _metadata(experiment, trial_name(experiment, trial), trial)
    status = _status("Trial", trial, trial["started_at"], TRIAL_STATES[trial["state"]][0])
    return {
        "apiVersion": API_VERSION,
        "kind": "Trial",
        "metadata": {
            **metadata,
            "uid": trial["job"],
            "labels": {"katib.kubeflow.org/experiment": experiment["name"]},
        },
        "spec": {"parameterAssignments": _assignments(experiment, trial)},
        "status": {**status, "observation": _observation(experiment, trial)},
    }


def experiment_view(experiment: Json, trials: list[Json]) -> Json:
    document = document_of(experiment) if experiment["spec"]["manifest"] else {}
    last = "Succeeded" if experiment["state"] == "SUCCEEDED" else "Failed"
    status = _status("Experiment", experiment, experiment["submitted_at"], last)
    for state, (_, word) in TRIAL_STATES.items():
        names = [trial_name(experiment, trial) for trial in trials if trial["state"] == state]
        status[f"{word[0].lower()}{word[1:]}TrialList"] = names or None
        # Katib spells this one differently.
        status["trialMetricsUnavailable" if state == "METRIC_MISSING" else f"trials{word}"] = (
            len(names) or None
        )
    budgets = {
        "maxTrialCount": experiment["max_trials"],
        "parallelTrialCount": experiment["parallel"],
        "maxFailedTrialCount": experiment["spec"]["tune"]["max_failed"],
    }
    metadata = _metadata(experiment, experiment["name"], experiment)
    return {
        "apiVersion": API_VERSION,
        "kind": "Experiment",
        "metadata": {**document.get("metadata", {}), **metadata, "uid": experiment["id"]},
        "spec": {**document.get("spec", {}), **budgets},
        "status": {**status, "trials": len(trials), "currentOptimalTrial": optimal_trial(experiment)},
    }
