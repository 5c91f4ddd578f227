"""`kubeflow.tfjob`. Its models, and those of `kubernetes.client`, can be imported from here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from muster import _function
from muster._api import Json
from muster.compat import _operator, constants, utils
from muster.compat._jobs import Jobs, pip_options, tell
from muster.compat._models import model_class as __getattr__  # noqa: F401
from muster.compat._models import to_document

__all__ = ["TFJobClient", "constants", "utils"]
ENDS = ("Succeeded", "Failed")


class TFJobClient:
    """Jobs are dicts with the keys of a manifest."""

    def __init__(
        self,
        config_file: object = None,
        context: object = None,
        client_configuration: object = None,
        persist_config: bool = True,
    ) -> None:
        """The arguments are Kubernetes's, and mean nothing here."""
        self._jobs = Jobs([constants.TFJOB_KIND])

    def create(self, tfjob: object, namespace: str | None = None) -> Json:
        document = _operator.view(
            self._jobs.create({"kind": constants.TFJOB_KIND, **to_document(tfjob)}, namespace)
        )
        del document["status"]
        return document

    def create_tfjob_from_func(
        self,
        name: str,
        func: Callable[..., Any],
        parameters: Mapping[str, Any] | None = None,
        base_image: str | None = None,
        namespace: str | None = None,
        num_chief_replicas: int | None = None,
        num_ps_replicas: int | None = None,
        num_worker_replicas: int | None = None,
        packages_to_install: Sequence[str] | None = None,
        pip_index_url: str = constants.DEFAULT_PIP_INDEX_URL,
    ) -> None:
        replicas = {"Chief": num_chief_replicas, "PS": num_ps_replicas, "Worker": num_worker_replicas}
        container = {"image": base_image, "command": _function.COMMAND}
        document = _operator.job_document(constants.TFJOB_KIND, {"name": name}, replicas, container)
        call = _operator.function_call(func, parameters)
        self._jobs.create(document, namespace, call, pip_options(packages_to_install, [pip_index_url]))
        tell(f"TFJob {name} has been created")

    def get(
        self,
        name: str | None = None,
        namespace: str | None = None,
        watch: bool = False,
        timeout_seconds: float = 600,
    ) -> Json | None:
        if name is None:
            items = [_operator.view(job) for job in self._jobs.all(namespace)]
            return {"apiVersion": constants.API_VERSION, "kind": "TFJobList", "metadata": {}, "items": items}
        if watch:
            return self.wait_for_job(name, namespace, timeout_seconds, watch=True)
        return _operator.view(self._jobs.find(name, namespace))

    def patch(self, name: str, tfjob: object, namespace: str | None = None) -> Json:
        job = self._jobs.find(name, namespace)
        _operator.patch(job, tfjob)
        return _operator.view(job)

    def delete(self, name: str, namespace: str | None = None) -> Json:
        job = self._jobs.find(name, namespace)
        job.delete()
        tell(f"TFJob {name} has been deleted")
        details = {"name": name, "group": constants.GROUP, "kind": constants.TFJOB_PLURAL, "uid": job.id}
        return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}

    def wait_for_job(
        self,
        name: str,
        namespace: str | None = None,
        timeout_seconds: float = 600,
        polling_interval: float = 30,
        watch: bool = False,
        status_callback: Callable[[Json], object] | None = None,
    ) -> Json | None:
        """Until it has succeeded or failed. With `watch` it prints each state, and returns None."""
        if not watch:
            return self.wait_for_condition(
                name, ENDS, namespace, timeout_seconds, polling_interval, status_callback
            )
        lines = [_operator.state_line(None)]
        print(lines[0])

        def show(document: Json) -> None:
            if (line := _operator.state_line(document)) != lines[-1]:
                lines.append(line)
                print(line, flush=True)

        self.wait_for_condition(name, ENDS, namespace, timeout_seconds, polling_interval, show)
        return None

    def wait_for_condition(
        self,
        name: str,
        expected_condition: Collection[str],
        namespace: str | None = None,
        timeout_seconds: float = 600,
        polling_interval: float = 30,
        status_callback: Callable[[Json], object] | None = None,
    ) -> Json:
        """It does not poll: it returns when the condition comes."""
        wanted = [expected_condition] if isinstance(expected_condition, str) else expected_condition
        try:
            for document in _operator.watch(self._jobs.find(name, namespace), timeout_seconds):
                if status_callback:
                    status_callback(document)
                if any(each["type"] in wanted for each in document["status"]["conditions"]):
                    return document
                if _operator.holds(document, ENDS):
                    break
        except TimeoutError as error:
            raise RuntimeError(
                f"Timeout waiting for TFJob {name} to enter one of {wanted}: {error}"
            ) from None
        raise RuntimeError(f"TFJob {name} has ended without entering one of {wanted}")

    def get_job_status(self, name: str, namespace: str | None = None) -> str:
        return str(_operator.view(self._jobs.find(name, namespace))["status"]["conditions"][-1]["type"])

    def is_job_running(self, name: str, namespace: str | None = None) -> bool:
        return self.get_job_status(name, namespace) == "Running"

    def is_job_succeeded(self, name: str, namespace: str | None = None) -> bool:
        return self.get_job_status(name, namespace) == "Succeeded"

    def get_pod_names(
        self,
        name: str,
        namespace: str | None = None,
        master: bool = False,
        replica_type: str | None = None,
        replica_index: int | str | None = None,
    ) -> set[str]:
        return {
            pod.name
            for pod in _operator.choose_pods(
                self._jobs.find(name, namespace), master, replica_type, replica_index
            )
        }

    def get_logs(
        self,
        name: str,
        namespace: str | None = None,
        master: bool = True,
        replica_type: str | None = None,
        replica_index: int | str | None = None,
        follow: bool = False,
    ) -> None:
        """Writes them through `logging`."""
        job = self._jobs.find(name, namespace)
        _operator.tell_logs(
            job, _operator.choose_pods(job, master, replica_type, replica_index), follow, "Pod"
        )
