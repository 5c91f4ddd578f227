"""The custom jobs of `google.cloud.aiplatform`."""

from __future__ import annotations

import builtins
import datetime
import enum
import re
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from muster._api import Json
from muster.compat._jobs import Jobs, document_of, kind_of, tell
from muster.compat._models import Model, from_document, parse_time, to_document
from muster.errors import NotFound, warn
from muster.job import Job

KIND = "CustomJob"
_settings: dict[str, Any] = {}


class JobState(enum.IntEnum):
    JOB_STATE_UNSPECIFIED = 0
    JOB_STATE_QUEUED = 1
    JOB_STATE_PENDING = 2
    JOB_STATE_RUNNING = 3
    JOB_STATE_SUCCEEDED = 4
    JOB_STATE_FAILED = 5
    JOB_STATE_CANCELLING = 6
    JOB_STATE_CANCELLED = 7
    JOB_STATE_PAUSED = 8
    JOB_STATE_EXPIRED = 9

    def __str__(self) -> str:
        return f"JobState.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


gapic = types.SimpleNamespace(JobState=JobState)


def _warn_of(**given: object) -> None:
    if names := [name for name, value in given.items() if value]:
        warn(f"without effect here: {', '.join(names)}")


def init(
    *,
    project: str | None = None,
    location: str | None = None,
    staging_bucket: str | None = None,
    **others: object,
) -> None:
    """The project is Muster's too. A bucket is a directory below the scheduler's buckets_dir."""
    given = {"project": project, "location": location, "staging_bucket": staging_bucket}
    _settings.update({name: value for name, value in given.items() if value})
    _warn_of(**others)


def _project(given: str | None) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", given or str(_settings.get("project", ""))).strip("_.-")[:63]
    return name or "default"


def _state(info: Json) -> JobState:
    if info["reason"] == "HELD":
        return JobState.JOB_STATE_PAUSED
    if info["state"] == "STOPPING":
        return JobState.JOB_STATE_CANCELLING if info["reason"] == "CANCELLED" else JobState.JOB_STATE_RUNNING
    return JobState[
        "JOB_STATE_" + {"PENDING": "QUEUED", "STARTING": "PENDING"}.get(info["state"], str(info["state"]))
    ]


class CustomJob:
    """A pool's container may lack `image_uri`: its command then runs on the node itself."""

    def __init__(
        self,
        display_name: str,
        worker_pool_specs: Sequence[Mapping[str, Any]],
        base_output_dir: str | None = None,
        project: str | None = None,
        location: str | None = None,
        credentials: object = None,
        labels: Mapping[str, str] | None = None,
        encryption_spec_key_name: str | None = None,
        staging_bucket: str | None = None,
        persistent_resource_id: str | None = None,
    ) -> None:
        bucket = staging_bucket or str(_settings.get("staging_bucket", ""))
        if not bucket:
            raise RuntimeError(
                "pass staging_bucket, or set it with aiplatform.init(staging_bucket='gs://my-bucket')"
            )
        _warn_of(
            credentials=credentials,
            encryption_spec_key_name=encryption_spec_key_name,
            persistent_resource_id=persistent_resource_id,
        )
        stamp = datetime.datetime.now().isoformat(sep="-", timespec="milliseconds")
        scheme = "" if "/" in bucket else "gs://"
        prefix = base_output_dir or f"{scheme}{bucket}/aiplatform-custom-job-{stamp}"
        self.display_name = display_name
        self.project = _project(project)
        self.location = location or _settings.get("location", "local")
        self.labels = dict(labels or {})
        self._spec = {
            "workerPoolSpecs": to_document(worker_pool_specs),
            "baseOutputDirectory": {"outputUriPrefix": prefix},
        }
        self._job: Job | None = None
        self._options: Json = {}

    @classmethod
    def from_local_script(
        cls,
        display_name: str,
        script_path: str,
        container_uri: str,
        enable_autolog: bool = False,
        args: Sequence[str] | None = None,
        requirements: Sequence[str] | None = None,
        environment_variables: Mapping[str, str] | None = None,
        replica_count: int = 1,
        machine_type: str = "n1-standard-4",
        accelerator_type: str = "ACCELERATOR_TYPE_UNSPECIFIED",
        accelerator_count: int = 0,
        boot_disk_type: str = "pd-ssd",
        boot_disk_size_gb: int = 100,
        reduction_server_replica_count: int = 0,
        reduction_server_machine_type: str | None = None,
        reduction_server_container_uri: str | None = None,
        **others: Any,  # noqa: ANN401
    ) -> CustomJob:
        """The script travels with the current directory, which must hold it."""
        script = Path(script_path).resolve()
        if not script.is_file() or not script.is_relative_to(Path.cwd()):
            raise ValueError(f"{script_path} is no file in or below the current directory")
        _warn_of(enable_autolog=enable_autolog, tpu_topology=others.pop("tpu_topology", None))
        machine: Json = {"machine_type": machine_type}
        if accelerator_count:
            machine.update(accelerator_type=accelerator_type, accelerator_count=accelerator_count)
        container = {
            "image_uri": container_uri or None,
            "command": ["python3", str(script), *map(str, args or [])],
            "env": [{"name": name, "value": value} for name, value in (environment_variables or {}).items()],
        }
        pools: builtins.list[Json] = [
            {"replica_count": count, "machine_spec": machine, "container_spec": container} if count else {}
            for count in (1, replica_count - 1)
        ]
        if reduction_server_replica_count:
            pools.append(
                {
                    "replica_count": reduction_server_replica_count,
                    "machine_spec": {"machine_type": reduction_server_machine_type},
                    "container_spec": {"image_uri": reduction_server_container_uri},
                }
            )
        job = cls(display_name, pools if pools[-1] else pools[:1], **others)
        job._options = {"sync": True, "packages": list(requirements or []) or None}
        return job

    @classmethod
    def get(
        cls,
        resource_name: str,
        project: str | None = None,
        location: str | None = None,
        credentials: object = None,
    ) -> CustomJob:
        job = Jobs([KIND]).client.job(resource_name.rpartition("/")[2])
        if kind_of(job._seen) != KIND:
            raise NotFound(f"job {job.id} is no CustomJob", code="NOT_FOUND")
        return cls._of(job)

    @classmethod
    def list(
        cls,
        filter: str | None = None,
        order_by: str | None = None,
        project: str | None = None,
        location: str | None = None,
        credentials: object = None,
    ) -> builtins.list[CustomJob]:
        """Newest first. The one filter is display_name="NAME"."""
        found = re.fullmatch(r"""\s*display_name\s*=\s*["']?(.*?)["']?\s*""", filter or "display_name=")
        if not found:
            raise ValueError('the only filter is display_name="NAME"')
        return [
            cls._of(job)
            for job in sorted(
                Jobs([KIND]).all(_project(project), name=found[1]), key=lambda job: -job._seen["number"]
            )
        ]

    def submit(
        self,
        *,
        timeout: int | None = None,
        restart_job_on_worker_restart: bool = False,
        disable_retries: bool = False,
        **others: object,
    ) -> None:
        """Returns at once. A restart is always the whole job's."""
        if self._job:
            raise RuntimeError("this CustomJob has been run already")
        others.pop("create_request_timeout", None)
        _warn_of(**others)
        scheduling = {"timeout": f"{timeout}s" if timeout else None, "disableRetries": disable_retries}
        document = {
            "displayName": self.display_name,
            "labels": self.labels,
            "jobSpec": {**self._spec, "scheduling": scheduling},
        }
        self._job = Jobs([KIND]).submit(
            to_document(document), options={"project": self.project, **self._options}
        )
        tell(
            f"CustomJob created. Resource name: {self.resource_name}\n`muster logs -f {self.name}` follows it"
        )

    def run(
        self,
        service_account: str | None = None,
        network: str | None = None,
        timeout: int | None = None,
        restart_job_on_worker_restart: bool = False,
        enable_web_access: bool = False,
        experiment: object = None,
        experiment_run: object = None,
        tensorboard: str | None = None,
        sync: bool = True,
        create_request_timeout: float | None = None,
        disable_retries: bool = False,
        **others: object,
    ) -> None:
        """With `sync`, waits as `wait` does."""
        cloud = {
            "service_account": service_account,
            "network": network,
            "enable_web_access": enable_web_access,
        }
        _warn_of(
            **cloud, experiment=experiment, experiment_run=experiment_run, tensorboard=tensorboard, **others
        )
        self.submit(timeout=timeout, disable_retries=disable_retries)
        if sync:
            self.wait()

    def wait(self) -> None:
        """Raises RuntimeError if it fails or is cancelled."""
        said = None
        for info in self.job.changes():
            if (state := _state(info)) != said:
                tell(f"CustomJob {self.resource_name} current state:\n{state}")
                said = state
            if info["ended_at"]:
                break
        self.job.wait(check=True)

    wait_for_completion = wait

    def wait_for_resource_creation(self) -> None:
        self.job.info()

    def done(self) -> bool:
        return self.end_time is not None

    def cancel(self) -> None:
        self.job.cancel()

    def delete(self, sync: bool = True) -> None:
        """What it wrote to a bucket stays."""
        self.job.delete()

    @property
    def job(self) -> Job:
        """Muster's own, for its logs and files."""
        if self._job is None:
            raise RuntimeError("CustomJob resource has not been created")
        return self._job

    @property
    def name(self) -> str:
        return self.job.id

    @property
    def resource_name(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/customJobs/{self.name}"

    @property
    def state(self) -> JobState:
        return _state(self.job.info())

    @property
    def network(self) -> str:
        """Empty, as for a job that is in no private network of a cloud."""
        return ""

    @property
    def job_spec(self) -> Model:
        return Model(**vars(from_document(self._spec)))

    @property
    def error(self) -> Model | None:
        info = self.job.info()
        return (
            Model(code=info["exit_code"], message=info["message"])
            if info["state"] in ("FAILED", "CANCELLED")
            else None
        )

    @property
    def create_time(self) -> datetime.datetime | None:
        return self._time("submitted_at")

    @property
    def start_time(self) -> datetime.datetime | None:
        return self._time("started_at")

    @property
    def end_time(self) -> datetime.datetime | None:
        return self._time("ended_at")

    def _time(self, key: str) -> datetime.datetime | None:
        time = self.job.info()[key]
        return parse_time(time) if time else None

    @classmethod
    def _of(cls, job: Job) -> CustomJob:
        spec = job._seen["spec"]
        found = cls(job.name, [], project=spec["project"], labels=spec["labels"], staging_bucket="unused")
        found._spec, found._job = document_of(job._seen).get("jobSpec", {}), job
        return found
