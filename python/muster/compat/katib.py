"""`kubeflow.katib`. Its models, and those of `kubernetes.client`, can be imported from here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from muster import _function
from muster._api import Json
from muster._submission import Submission
from muster.client import Client
from muster.compat import _experiments, _katib_tune, constants
from muster.compat._jobs import pip_options
from muster.compat._katib_tune import TrainerResources, search
from muster.compat._models import Model, from_document, to_document
from muster.compat._models import model_class as __getattr__  # noqa: F401
from muster.errors import InvalidJob, JobFailed, MusterError, NotFound
from muster.inside import report
from muster.study import Study

__all__ = ["KatibClient", "TrainerResources", "constants", "report_metrics", "search"]
NAME = re.compile(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?")


def report_metrics(metrics: Mapping[str, Any], db_manager_address: str = "", timeout: float = 0) -> None:
    report(metrics)


def _has(condition: str) -> Callable[..., bool]:
    def method(
        self: KatibClient,
        name: str,
        namespace: str | None = None,
        experiment: Model | None = None,
        timeout: float = 0,
    ) -> bool:
        found = self.get_experiment_conditions(name, namespace, experiment)
        return any(each.type == condition and each.status == "True" for each in found)

    return method


class KatibClient:
    """Arguments that concern only Kubernetes are taken, and mean nothing."""

    def __init__(
        self,
        config_file: object = None,
        context: object = None,
        client_configuration: object = None,
        namespace: str = constants.DEFAULT_NAMESPACE,
    ) -> None:
        self.namespace = namespace
        self._client = Client()
        self._api = self._client._api

    def create_experiment(self, experiment: object, namespace: str | None = None) -> None:
        self._create(to_document(experiment), namespace, None, {})

    def tune(
        self,
        name: str,
        objective: Callable[..., Any],
        parameters: Mapping[str, Any],
        base_image: str | None = None,
        namespace: str | None = None,
        *,
        env_per_trial: object = None,
        algorithm_name: str = "random",
        algorithm_settings: Mapping[str, object] | Sequence[object] | None = None,
        objective_metric_name: str | None = None,
        additional_metric_names: Sequence[str] = (),
        objective_type: str = "maximize",
        objective_goal: float | None = None,
        max_trial_count: int | None = None,
        parallel_trial_count: int | None = None,
        max_failed_trial_count: int | None = None,
        resources_per_trial: object = None,
        retain_trials: bool = False,
        packages_to_install: Sequence[str] | None = None,
        pip_index_url: str | None = None,
        pip_index_urls: Sequence[str] | None = None,
        metrics_collector_config: Mapping[str, Any] | None = None,
        trial_active_deadline_seconds: int | None = None,
    ) -> None:
        """Returns at once. Without `base_image`, trials run in the nodes' own Python."""
        call, searched = _katib_tune.bind(objective, parameters)
        if isinstance(algorithm_settings, Mapping):
            algorithm_settings = [
                {"name": key, "value": str(value)} for key, value in algorithm_settings.items()
            ]
        kind = (metrics_collector_config or {}).get("kind", "StdOut")
        spec = {
            "objective": {
                "type": objective_type,
                "goal": objective_goal,
                "objectiveMetricName": objective_metric_name,
                "additionalMetricNames": list(additional_metric_names),
            },
            "algorithm": {"algorithmName": algorithm_name, "algorithmSettings": algorithm_settings},
            "parameters": searched,
            "maxTrialCount": max_trial_count,
            "parallelTrialCount": parallel_trial_count,
            "maxFailedTrialCount": max_failed_trial_count,
            # Here `report_metrics` prints.
            "metricsCollectorSpec": {"collector": {"kind": "StdOut" if kind == "Push" else kind}},
            "trialTemplate": _katib_tune.trial_template(
                list(call.searched),
                base_image,
                env_per_trial,
                resources_per_trial,
                trial_active_deadline_seconds,
            ),
        }
        options = pip_options(packages_to_install, [pip_index_url, *(pip_index_urls or [])])
        self._create(to_document({"metadata": {"name": name}, "spec": spec}), namespace, call, options)

    def get_experiment(self, name: str, namespace: str | None = None, timeout: float = 0) -> Any:  # noqa: ANN401
        return self._view(self._find(name, namespace))

    def list_experiments(self, namespace: str | None = None, timeout: float = 0) -> list[Any]:
        return list(map(self._view, self._all(namespace)))

    def get_experiment_conditions(
        self, name: str, namespace: str | None = None, experiment: Model | None = None, timeout: float = 0
    ) -> list[Any]:
        status = (experiment or self.get_experiment(name, namespace)).status
        return list(status.conditions) if status else []

    is_experiment_created = _has("Created")
    is_experiment_running = _has("Running")
    is_experiment_restarting = _has("Restarting")
    is_experiment_succeeded = _has("Succeeded")
    is_experiment_failed = _has("Failed")

    def wait_for_experiment_condition(
        self,
        name: str,
        namespace: str | None = None,
        expected_condition: str = "Succeeded",
        timeout: float = 600,
        polling_interval: float = 15,
        apiserver_timeout: float = 0,
    ) -> Any:  # noqa: ANN401
        """Raises RuntimeError if it ends otherwise."""
        if expected_condition not in ("Created", "Running", "Restarting", "Succeeded", "Failed"):
            raise ValueError(f"an experiment has no condition {expected_condition!r}")
        study = Study(self._api, self._find(name, namespace))
        if expected_condition in ("Succeeded", "Failed"):
            study.wait(timeout)
        experiment = self._view(study.info())
        last = experiment.status.conditions[-1]
        if last.type != expected_condition and (last.type == "Failed" or expected_condition == "Failed"):
            raise JobFailed(f"Experiment {namespace or self.namespace}/{name} is {last.type}: {last.message}")
        return experiment

    def edit_experiment_budget(
        self,
        name: str,
        namespace: str | None = None,
        max_trial_count: int | None = None,
        parallel_trial_count: int | None = None,
        max_failed_trial_count: int | None = None,
        timeout: float = 0,
    ) -> None:
        if max_trial_count is parallel_trial_count is max_failed_trial_count is None:
            raise ValueError("give max_trial_count, parallel_trial_count or max_failed_trial_count")
        Study(self._api, self._find(name, namespace)).update(
            max_trials=max_trial_count, parallel=parallel_trial_count, max_failed=max_failed_trial_count
        )
        print(f"Experiment {name} has been updated")

    def delete_experiment(
        self, name: str, namespace: str | None = None, delete_options: object = None
    ) -> None:
        Study(self._api, self._find(name, namespace)).delete()
        print(f"Experiment {name} has been deleted")

    def get_trial(self, name: str, namespace: str | None = None, timeout: float = 0) -> Any:  # noqa: ANN401
        return from_document(_experiments.trial_view(*self._find_trial(name, namespace)))

    def list_trials(
        self, experiment_name: str | None = None, namespace: str | None = None, timeout: float = 0
    ) -> list[Any]:
        return [
            from_document(_experiments.trial_view(experiment, trial))
            for experiment in self._all(namespace, experiment_name or "")
            for trial in self._trials(experiment)
        ]

    def get_success_trial_details(
        self, experiment_name: str | None = None, namespace: str | None = None, timeout: float = 0
    ) -> list[Json]:
        return [
            {
                "name": trial.metadata.name,
                "parameter_assignments": trial.spec.parameter_assignments,
                "metrics": trial.status.observation.metrics,
            }
            for trial in self.list_trials(experiment_name, namespace)
            if trial.status.conditions[-1].type == "Succeeded"
        ]

    def get_optimal_hyperparameters(self, name: str, namespace: str | None = None, timeout: float = 0) -> Any:  # noqa: ANN401
        """None until a trial has ended with a score."""
        return from_document(_experiments.optimal_trial(self._find(name, namespace)))

    def get_trial_metrics(
        self, name: str, namespace: str | None = None, db_manager_address: str = "", timeout: float = 0
    ) -> list[Model]:
        experiment, trial = self._find_trial(name, namespace)
        request = {"job": trial["job"], "names": _experiments.declared_metrics(experiment)}
        logs = [
            Model(
                time_stamp=point["time"],
                metric=Model(name=metric["name"], value=_experiments.as_text(point["value"])),
            )
            for metric in self._api.call("GetMetrics", request)["metrics"]
            for point in metric["points"]
        ]
        return sorted(logs, key=lambda log: log.time_stamp)

    def get_job_logs(
        self, name: str, trial_name: str, follow: bool = False, namespace: str | None = None
    ) -> Iterator[str]:
        job = self._client.job(self._find_trial(trial_name, namespace)[1]["job"])
        return (line.text for line in job.logs(follow, rank=0))

    def _create(
        self, document: Json, namespace: str | None, call: _function.Call | None, options: Json
    ) -> None:
        metadata = dict(document.get("metadata") or {})
        metadata["namespace"] = metadata.get("namespace") or namespace or self.namespace
        name = metadata.get("name") or ""
        if not NAME.fullmatch(name):
            hint = "use up to 40 lower-case letters, digits and '-', starting with a letter"
            raise InvalidJob(f"{name!r} cannot name an Experiment", hint)
        if self._all(metadata["namespace"], name):
            where = f"{metadata['namespace']}/{name}"
            raise MusterError(
                f"Experiment {where} already exists", "delete it, or use another name", "CONFLICT"
            )
        if call is None and _function.MODULE in str(document):
            raise InvalidJob("a copy of a function's Experiment lacks the function", "call `tune` again")
        document = {
            "apiVersion": _experiments.API_VERSION,
            "kind": "Experiment",
            **document,
            "metadata": metadata,
        }
        # Pods share no files, so trials download into ./data all at once.
        submission = Submission(options, call=call, private=True, document=document, is_experiment=True)
        submission.take_mapping(document)
        submission.send(self._api)
        print(f"Experiment {name} has been created")

    def _all(self, namespace: str | None, name: str = "") -> list[Json]:
        found = self._api.pages("ListExperiments", "experiments", {"name": name})
        return [each for each in found if each["project"] == (namespace or self.namespace)]

    def _find(self, name: str, namespace: str | None) -> Json:
        if not name or not (found := self._all(namespace, name)):
            where = f"{namespace or self.namespace}/{name}"
            raise NotFound(f"there is no Experiment {where}", "`muster tune list` lists them", "NOT_FOUND")
        return found[-1]

    def _trials(self, experiment: Json) -> list[Json]:
        return self._api.pages("ListTrials", "trials", {"experiment": experiment["id"]})

    def _find_trial(self, name: str, namespace: str | None) -> tuple[Json, Json]:
        for experiment in self._all(namespace, name.rpartition("-")[0] or name)[-1:]:
            for trial in self._trials(experiment):
                if _experiments.trial_name(experiment, trial) == name:
                    return experiment, trial
        raise NotFound(
            f"there is no Trial {namespace or self.namespace}/{name}", "`list_trials` lists them", "NOT_FOUND"
        )

    def _view(self, experiment: Json) -> Any:  # noqa: ANN401
        return from_document(_experiments.experiment_view(experiment, self._trials(experiment)))
