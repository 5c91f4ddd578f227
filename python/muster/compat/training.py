"""`kubeflow.training` 1.7 and 1.9. Its models, and those of `kubernetes.client`, can be imported too."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from muster import _function
from muster.compat import _operator, constants, utils
from muster.compat._jobs import Jobs, pip_options, tell
from muster.compat._models import Model, from_document, to_document
from muster.compat._models import model_class as __getattr__  # noqa: F401
from muster.compat.tfjob import TFJobClient
from muster.errors import JobFailed, warn
from muster.job import Job

__all__ = ["TFJobClient", "TrainingClient", "constants", "models", "utils"]
models = sys.modules[__name__]


def _asks(condition: str) -> Callable[..., bool]:
    def method(
        self: TrainingClient,
        name: str | None = None,
        namespace: str | None = None,
        job_kind: str | None = None,
        job: object = None,
        timeout: object = None,
    ) -> bool:
        return any(
            each.type == condition and each.status == "True"
            for each in self.get_job_conditions(name, namespace, job_kind, job)
        )

    return method


class TrainingClient:
    """A job is found by its name whatever its kind, unless a call names one."""

    def __init__(
        self,
        config_file: object = None,
        context: object = None,
        client_configuration: object = None,
        namespace: str = constants.DEFAULT_NAMESPACE,
        job_kind: str = constants.PYTORCHJOB_KIND,
    ) -> None:
        """The first three are Kubernetes's, and mean nothing here."""
        if job_kind not in _operator.KINDS:
            raise ValueError(f"job_kind must be one of {list(_operator.KINDS)}")
        self.namespace = namespace
        self.job_kind = job_kind
        self._jobs = Jobs(_operator.KINDS)
        # A call of 1.7's was made, so logs are expected in its way.
        self._is_older = False

    def create_job(
        self,
        job: object = None,
        name: str | None = None,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        job_kind: str | None = None,
        base_image: str | None = None,
        train_func: Callable[..., Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        num_workers: int | None = 1,
        num_procs_per_worker: int | str | None = None,
        resources_per_worker: object = None,
        num_chief_replicas: int | None = None,
        num_ps_replicas: int | None = None,
        packages_to_install: Sequence[str] | None = None,
        pip_index_url: str = constants.DEFAULT_PIP_INDEX_URL,
        env_vars: object = None,
        queue_name: str | None = None,
        volumes: object = None,
        volume_mounts: object = None,
    ) -> None:
        """From an object, or from a function or an image. A PyTorchJob has `num_workers` replicas in all."""
        others = [
            name,
            labels,
            base_image,
            train_func,
            resources_per_worker,
            packages_to_install,
            env_vars,
            volumes,
        ]
        if job is not None and any(others):
            raise ValueError("with `job`, only `namespace` can be set")
        if job is not None:
            self._create(job_kind or self.job_kind, job, namespace)
            return
        kind = job_kind or self.job_kind
        if not name or not (train_func or base_image) or kind not in ("PyTorchJob", "TFJob", "JAXJob"):
            raise ValueError(
                "give `job`, or a name and `train_func` or `base_image` for a PyTorchJob, TFJob or JAXJob"
            )
        if (kind != "TFJob" and (num_chief_replicas or num_ps_replicas)) or (
            kind != "PyTorchJob" and num_procs_per_worker
        ):
            raise ValueError(
                "chief and PS replicas are for a TFJob, and num_procs_per_worker for a PyTorchJob"
            )
        if queue_name:
            warn("without effect here: queue_name")
        workers = num_workers or 0
        replicas = {"Chief": num_chief_replicas, "PS": num_ps_replicas, "Worker": workers}
        command = _function.COMMAND
        if kind == "PyTorchJob":
            replicas = {"Master": min(workers, 1), "Worker": max(workers - 1, 0)}
            command = _function.UNDER_TORCHRUN if workers > 1 or num_procs_per_worker else command
        resources = {key.lower(): value for key, value in (to_document(resources_per_worker) or {}).items()}
        container = {
            "image": base_image,
            "command": command if train_func else None,
            "resources": resources if resources.keys() <= {"limits", "requests"} else {"limits": resources},
            "env": [{"name": key, "value": str(value)} for key, value in env_vars.items()]
            if isinstance(env_vars, Mapping)
            else env_vars,
            "volumeMounts": volume_mounts,
        }
        procs = None
        if kind == "PyTorchJob":
            # On a shared node, torchrun's `auto` may count CPUs that are not the job's.
            asked = resources.get("limits", resources)
            procs = str(
                num_procs_per_worker
                or ("auto" if any(key.endswith("gpu") for key in asked) or not train_func else 1)
            )
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        document = _operator.job_document(
            kind, metadata, replicas, container, volumes=volumes, nprocPerNode=procs
        )
        call = _operator.function_call(train_func, parameters) if train_func else None
        self._jobs.create(
            document, namespace or self.namespace, call, pip_options(packages_to_install, [pip_index_url])
        )

    def create_pytorchjob_from_func(
        self,
        name: str,
        func: Callable[..., Any],
        parameters: Mapping[str, Any] | None = None,
        base_image: str | None = None,
        namespace: str | None = None,
        num_worker_replicas: int | None = None,
        packages_to_install: Sequence[str] | None = None,
        pip_index_url: str = constants.DEFAULT_PIP_INDEX_URL,
    ) -> None:
        """A master and that many workers; with 1, the master alone."""
        if not num_worker_replicas:
            raise ValueError("num_worker_replicas must be set")
        self._is_older = True
        replicas = {"Master": 1, "Worker": num_worker_replicas if num_worker_replicas > 1 else 0}
        document = _operator.job_document(
            "PyTorchJob", {"name": name}, replicas, {"image": base_image, "command": _function.COMMAND}
        )
        call = _operator.function_call(func, parameters)
        self._jobs.create(
            document, namespace or self.namespace, call, pip_options(packages_to_install, [pip_index_url])
        )
        tell(f"PyTorchJob {namespace or self.namespace}/{name} has been created")

    def create_tfjob_from_func(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        """As `TFJobClient`'s."""
        self._is_older = True
        TFJobClient().create_tfjob_from_func(*args, **kwargs)

    def get_job(
        self, name: str, namespace: str | None = None, job_kind: str | None = None, timeout: object = None
    ) -> Model:
        return Model(**vars(from_document(_operator.view(self._find(name, namespace, job_kind)))))

    def list_jobs(
        self, namespace: str | None = None, job_kind: str | None = None, timeout: object = None
    ) -> list[Model]:
        return [
            from_document(_operator.view(job))
            for job in self._jobs.all(namespace or self.namespace, job_kind or self.job_kind)
        ]

    def get_job_conditions(
        self,
        name: str | None = None,
        namespace: str | None = None,
        job_kind: str | None = None,
        job: object = None,
        timeout: object = None,
    ) -> list[Model]:
        document = (
            to_document(job) if job is not None else _operator.view(self._find(name, namespace, job_kind))
        )
        return list(from_document(document.get("status", {}).get("conditions", [])))

    is_job_created = _asks("Created")
    is_job_running = _asks("Running")
    is_job_restarting = _asks("Restarting")
    is_job_succeeded = _asks("Succeeded")
    is_job_failed = _asks("Failed")

    def wait_for_job_conditions(
        self,
        name: str,
        namespace: str | None = None,
        job_kind: str | None = None,
        expected_conditions: Collection[str] = frozenset({"Succeeded"}),
        wait_timeout: float | None = None,
        polling_interval: float = 15,
        callback: Callable[[Model], object] | None = None,
        timeout: float | None = None,
        apiserver_timeout: object = None,
    ) -> Model:
        """For `wait_timeout` seconds, or as in 1.7 `timeout`, or 600. It returns when the condition comes."""
        if not set(expected_conditions) <= constants.JOB_CONDITIONS:
            raise ValueError(f"expected_conditions must be a subset of {sorted(constants.JOB_CONDITIONS)}")
        job = self._find(name, namespace, job_kind)
        for document in _operator.watch(
            job, next(each for each in (wait_timeout, timeout, 600) if each is not None)
        ):
            model: Model = from_document(document)
            if callback:
                callback(model)
            if _operator.holds(document, ["Failed"]) and "Failed" not in expected_conditions:
                job.wait(check=True)
            # A short job may have been through them already.
            if _operator.holds(
                document, [*expected_conditions, *(["Succeeded"] if "Running" in expected_conditions else [])]
            ):
                return model
            if _operator.holds(document, ["Succeeded", "Failed"]):
                break
        raise JobFailed(f"{name} has ended without reaching any of {sorted(expected_conditions)}")

    def get_job_pods(
        self,
        name: str,
        namespace: str | None = None,
        is_master: bool = False,
        replica_type: str | None = None,
        replica_index: int | None = None,
        timeout: object = None,
    ) -> list[Model]:
        return [
            Model(
                metadata=Model(name=pod.name, namespace=namespace or self.namespace),
                spec=Model(node_name=pod.node),
                status=Model(phase=pod.phase),
            )
            for pod in _operator.choose_pods(
                self._find(name, namespace), is_master, replica_type, replica_index
            )
        ]

    def get_job_pod_names(
        self,
        name: str,
        namespace: str | None = None,
        is_master: bool = False,
        replica_type: str | None = None,
        replica_index: int | None = None,
        timeout: object = None,
    ) -> list[str]:
        return [
            pod.metadata.name
            for pod in self.get_job_pods(name, namespace, is_master, replica_type, replica_index)
        ]

    def get_job_logs(
        self,
        name: str,
        namespace: str | None = None,
        job_kind: str | None = None,
        is_master: bool = True,
        replica_type: str | None = None,
        replica_index: int | None = None,
        follow: bool = False,
        timeout: object = None,
        verbose: bool = False,
        container: str | None = None,
    ) -> tuple[dict[str, str], dict[str, list[str]]] | None:
        """Returns logs by pod, and events. With `container`, or after a call of 1.7's, it logs instead."""
        if isinstance(job_kind, bool):
            # 1.7 has no such argument, and `is_master` in its place.
            job_kind, is_master, container = None, job_kind, "any"
        job = self._find(name, namespace, job_kind)
        pods = _operator.choose_pods(job, is_master, replica_type, replica_index)
        if container or self._is_older:
            _operator.tell_logs(job, pods, follow, "pod")
            return None
        logs = _operator.read_logs(job, pods, functools.partial(print, flush=True) if follow else None)
        events = [
            f"{event['time'][:19].replace('T', ' ')} {event['message']}" for event in job.info()["events"]
        ]
        return logs, {f"{_operator.view(job)['kind'].lower()}/{name}": events} if verbose else {}

    def update_job(
        self, job: object, name: str, namespace: str | None = None, job_kind: str | None = None
    ) -> None:
        """Only `suspend` can change."""
        _operator.patch(self._find(name, namespace, job_kind), job)

    def delete_job(
        self,
        name: str,
        namespace: str | None = None,
        job_kind: str | None = None,
        delete_options: object = None,
    ) -> None:
        self._find(name, namespace, job_kind).delete()

    def train(self, *_: object, **__: object) -> None:
        raise NotImplementedError(
            "this fine-tuning call needs Kubeflow's images and volumes; use create_job with a function"
        )

    def _create(self, kind: str, job: object, namespace: str | None = None) -> Job:
        return self._jobs.create({"kind": kind, **to_document(job)}, namespace or self.namespace)

    def _find(self, name: str | None, namespace: str | None, kind: str | None = None) -> Job:
        return self._jobs.find(name, namespace or self.namespace, kind)


def _add_older_calls(kind: str) -> None:
    """1.7 has five for each kind, such as create_tfjob and list_tfjobs."""
    word = kind.lower()

    def create(
        self: TrainingClient, job: object = None, namespace: str | None = None, **named: object
    ) -> None:
        self._is_older = True
        made = self._create(kind, job or named[word], namespace)
        tell(f"{kind} {namespace or self.namespace}/{made.name} has been created")

    def get(self: TrainingClient, name: str, namespace: str | None = None, timeout: object = None) -> Model:
        return self.get_job(name, namespace, kind)

    def list_all(self: TrainingClient, namespace: str | None = None, timeout: object = None) -> list[Model]:
        return self.list_jobs(namespace, kind)

    def delete(
        self: TrainingClient, name: str, namespace: str | None = None, delete_options: object = None
    ) -> None:
        self.delete_job(name, namespace, kind)
        tell(f"{kind} {namespace or self.namespace}/{name} has been deleted")

    def patch(
        self: TrainingClient,
        job: object = None,
        name: str = "",
        namespace: str | None = None,
        **named: object,
    ) -> None:
        self.update_job(job or named[word], name, namespace, kind)

    calls = {"create_{}": create, "get_{}": get, "list_{}s": list_all, "delete_{}": delete, "patch_{}": patch}
    for name, call in calls.items():
        setattr(TrainingClient, name.format(word), call)


for _kind in _operator.KINDS:
    _add_older_calls(_kind)
