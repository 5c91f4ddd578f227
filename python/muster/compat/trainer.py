"""`kubeflow.trainer`, as it was in March 2025 and as it became."""

from __future__ import annotations

import contextlib
import datetime
import enum
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from muster import _function, inside
from muster._api import Json
from muster.compat import constants
from muster.compat._jobs import Jobs, document_of, has_ended, pip_options, pods_of
from muster.compat._models import parse_time, to_document
from muster.errors import JobFailed, NotFound
from muster.job import Job

DEFAULT_RUNTIME = "torch-distributed"
UNKNOWN = "Unknown"
STEP = "trainer-"
LIST_PACKAGES = """import sys
from importlib import metadata
print("Python:", sys.version)
for name, version in sorted((each.metadata["Name"], each.version) for each in metadata.distributions()):
    print(name, version)
"""


class TrainerType(enum.Enum):
    CUSTOM_TRAINER = "CustomTrainer"
    BUILTIN_TRAINER = "BuiltinTrainer"


class Framework(str, enum.Enum):
    TORCH = "torch"
    DEEPSPEED = "deepspeed"
    JAX = "jax"
    XGBOOST = "xgboost"
    TENSORFLOW = "tensorflow"
    PLAIN = "plain"


class RuntimeKind(enum.Enum):
    CLUSTER_TRAINING_RUNTIME = "ClusterTrainingRuntime"
    TRAINING_RUNTIME = "TrainingRuntime"


@dataclass
class CustomTrainer:
    func: Callable[..., Any]
    func_args: dict[str, Any] | None = None
    image: str | None = None
    packages_to_install: list[str] | None = None
    pip_index_urls: list[str] | None = None
    num_nodes: int | None = None
    resources_per_node: dict[str, Any] | None = None
    env: dict[str, str] | None = None
    pip_index_url: str = constants.DEFAULT_PIP_INDEX_URL

    def __post_init__(self) -> None:
        if not isinstance(self.image or "", str):
            raise TypeError("the third argument is the image; pass packages_to_install and the rest by name")


@dataclass
class CustomTrainerContainer:
    image: str
    num_nodes: int | None = None
    resources_per_node: dict[str, Any] | None = None
    env: dict[str, str] | None = None


@dataclass
class KubernetesBackendConfig:
    """Only the namespace means something here."""

    namespace: str | None = None
    config_file: str | None = None
    context: str | None = None
    client_configuration: object = None


@dataclass
class Name:
    """An option of `train`."""

    name: str


@dataclass
class Trainer:
    trainer_type: TrainerType
    framework: Framework
    entrypoint: str
    accelerator: str
    accelerator_count: str
    image: str | None = field(default=None, repr=False)
    num_nodes: int = field(default=1, repr=False)
    device: str = field(default=UNKNOWN, repr=False)
    device_count: str = field(default=UNKNOWN, repr=False)


RuntimeTrainer = Trainer


@dataclass
class Runtime:
    name: str
    trainer: Trainer | None = None
    kind: RuntimeKind = field(default=RuntimeKind.CLUSTER_TRAINING_RUNTIME, repr=False)
    pretrained_model: str | None = None


@dataclass
class Step:
    name: str
    status: str
    pod_name: str
    device: str
    device_count: str


@dataclass
class TrainJob:
    name: str
    creation_timestamp: datetime.datetime
    runtime: Runtime
    steps: list[Step]
    status: str
    num_nodes: int


@dataclass
class Event:
    involved_object_kind: str
    involved_object_name: str
    message: str
    reason: str
    event_time: datetime.datetime


class _Complete(str):
    """The earlier SDK calls it Succeeded."""

    def __eq__(self, other: object) -> bool:
        return other in ("Complete", "Succeeded") if type(other) is str else isinstance(other, _Complete)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Logs(dict[str, str]):
    """The earlier SDK returns texts by step, the later lines. Iterating gives those not yet printed."""

    lines: Sequence[str] = ()

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines)


def _runtime(listed: Json) -> Runtime:
    base = listed["runtime"]
    framework = (
        Framework.DEEPSPEED
        if base == "mpi"
        else next((each for each in Framework if each == base), Framework.PLAIN)
    )
    defaults = dict(each.split("=", 1) for each in listed["defaults"])
    gpu = max(listed["accelerators"], key=lambda each: each["count"], default=None)
    count = defaults.get("gpus", "").rpartition(":")[2] or (str(gpu["most_per_node"]) if gpu else UNKNOWN)
    accelerator = (
        "gpu-" + re.sub(r"\W+", "-", gpu["model"].lower().removeprefix("nvidia ")) if gpu else UNKNOWN
    )
    entrypoint = {"torch": "torchrun", "mpi": "mpirun"}.get(base, "python")
    nodes = int(defaults.get("nodes") or defaults.get("replicas") or 1)
    trainer = Trainer(
        TrainerType.CUSTOM_TRAINER,
        framework,
        entrypoint,
        accelerator,
        count,
        listed["image"],
        nodes,
        "gpu" if gpu else "cpu",
        count,
    )
    return Runtime(listed["name"], trainer)


def _call(trainer: CustomTrainer) -> _function.Call:
    """The earlier SDK passes `func_args` as one argument, and the later as keywords."""
    if not callable(trainer.func):
        raise ValueError(f"the training function must be callable, not a {type(trainer.func).__name__}")
    try:
        inspect.signature(trainer.func).bind(**trainer.func_args or {})
    except TypeError:
        return _function.Call(
            trainer.func, [] if trainer.func_args is None else [trainer.func_args], returns=False
        )
    return _function.Call(trainer.func, kwargs=trainer.func_args or {}, returns=False)


def _limits(resources: dict[str, Any]) -> Json:
    """Spells out the short name of a MIG slice, such as "mig-1g.5gb"."""
    return {
        re.sub("(?i)^mig-.*", lambda found: "nvidia.com/" + found[0].lower(), key): value
        for key, value in resources.items()
    }


def _status(info: Json) -> str:
    if has_ended(info):
        return _Complete("Complete") if info["state"] == "SUCCEEDED" else "Failed"
    return "Running" if info["state"] in ("RUNNING", "STOPPING") else "Created"


def update_trainjob_status(
    progress_percent: int | None = None,
    estimated_remaining_seconds: int | None = None,
    metrics: dict[str, float | int | str] | None = None,
) -> bool:
    """Reports the numbers among these as metrics. Outside a job it does nothing, and returns False."""
    if not os.environ.get("MUSTER_JOB_ID"):
        return False
    given = {"progress_percent": progress_percent, "estimated_remaining_seconds": estimated_remaining_seconds}
    numbers = {}
    for name, value in {**given, **(metrics or {})}.items():
        with contextlib.suppress(TypeError, ValueError):
            numbers[str(name)] = float(value)  # type: ignore[arg-type]
    inside.report(numbers)
    return True


class TrainerClient:
    def __init__(
        self,
        config_file: object = None,
        context: object = None,
        client_configuration: object = None,
        namespace: str | None = None,
        backend_config: object = None,
    ) -> None:
        """Only a namespace means something here."""
        self.namespace = (
            namespace
            or getattr(backend_config or config_file, "namespace", None)
            or constants.DEFAULT_NAMESPACE
        )
        self._jobs = Jobs(["TrainJob"])

    def list_runtimes(self) -> list[Runtime]:
        """The presets."""
        return [_runtime(each) for each in self._jobs.client.runtimes() if each["name"] != each["runtime"]]

    def get_runtime(self, name: str) -> Runtime:
        for each in self._jobs.client.runtimes():
            if each["name"] == name:
                return _runtime(each)
        raise NotFound(f"there is no runtime {name!r}", "list_runtimes() lists them", "NOT_FOUND")

    def get_runtime_packages(self, runtime: Runtime) -> None:
        """Runs a short job, and prints the Python and the packages that it had."""
        report = ["python3", "-c", LIST_PACKAGES]
        options: Json = {"runtime": runtime.name, "nodes": 1, "procs": 1, "gpus": 0}
        job = self._jobs.client.submit(report, **options)
        try:
            print("\n".join(job.wait(check=True).logs(prefix=False)))
        finally:
            job.delete()

    def train(
        self,
        runtime: Runtime | str | None = None,
        initializer: object = None,
        trainer: CustomTrainer | CustomTrainerContainer | None = None,
        options: Sequence[Name] | None = None,
    ) -> str:
        """Returns the job's name."""
        if initializer is not None or not all(isinstance(each, Name) for each in options or []):
            raise NotImplementedError("Muster has no initializers, and of the options only Name")
        chosen = self.get_runtime(
            runtime.name if isinstance(runtime, Runtime) else runtime or DEFAULT_RUNTIME
        )
        name = options[-1].name if options else "t" + os.urandom(6).hex()[:11]
        spec: Json = {"runtimeRef": {"name": chosen.name}}
        call, more = None, {}
        if trainer is not None:
            spec["trainer"] = {
                "image": trainer.image,
                "numNodes": trainer.num_nodes,
                "resourcesPerNode": {"limits": _limits(trainer.resources_per_node or {})},
                "env": [{"name": key, "value": str(value)} for key, value in (trainer.env or {}).items()],
            }
        if isinstance(trainer, CustomTrainer):
            call, more = (
                _call(trainer),
                pip_options(trainer.packages_to_install, trainer.pip_index_urls or [trainer.pip_index_url]),
            )
            commands = {"torchrun": _function.UNDER_TORCHRUN, "mpirun": ["mpirun", *_function.COMMAND]}
            spec["trainer"]["command"] = commands.get(
                chosen.trainer.entrypoint if chosen.trainer else "", _function.COMMAND
            )
        document = {
            "apiVersion": "trainer.kubeflow.org/v1alpha1",
            "kind": "TrainJob",
            "metadata": {"name": name},
            "spec": spec,
        }
        self._jobs.create(to_document(document), self.namespace, call, more)
        return name

    def list_jobs(self, runtime: Runtime | None = None) -> list[TrainJob]:
        jobs = map(self._view, self._jobs.all(self.namespace))
        return [job for job in jobs if runtime is None or job.runtime.name == runtime.name]

    def get_job(self, name: str) -> TrainJob:
        return self._view(self._jobs.find(name, self.namespace))

    def get_job_logs(
        self,
        name: str,
        *given: bool | str | int,
        follow: bool = False,
        step: str = "node",
        node_rank: int = 0,
    ) -> dict[str, str] | Iterator[str]:
        """For a numbered step, such as "node-0", its lines. Else a dict, and `follow` prints them."""
        # The two SDKs have them in different orders.
        follow = next((each for each in given if isinstance(each, bool)), follow)
        step = next((each for each in given if isinstance(each, str)), step)
        node_rank = next((int(each) for each in given if type(each) is int), node_rank)
        found = re.fullmatch(r"(?:trainer-)?node(?:-(\d+))?", str(step))
        if not found:
            raise ValueError(f"a job has no step {step!r}; they are trainer-node-0 and so on")
        replica = f"node-{found[1] or node_rank}"
        lines = self._jobs.find(name, self.namespace).logs(follow, replica=replica, prefix=False)
        if found[1]:
            return lines
        seen = []
        for line in lines:
            seen.append(line.text)
            if follow:
                print(f"[{STEP}{replica}]: {line}", flush=True)
        logs = _Logs({STEP + replica: "".join(line + "\n" for line in seen)})
        logs.lines = [] if follow else seen
        return logs

    def get_job_events(self, name: str) -> list[Event]:
        events = self._jobs.find(name, self.namespace).info()["events"]
        return [
            Event("TrainJob", name, each["message"], each["kind"].capitalize(), parse_time(each["time"]))
            for each in events
        ]

    def wait_for_job_status(
        self,
        name: str,
        status: Collection[str] = frozenset({"Complete"}),
        timeout: float = 600,
        polling_interval: float = 2,
        callbacks: Sequence[Callable[[TrainJob], object]] | None = None,
    ) -> TrainJob:
        """It does not poll: it returns when the status comes."""
        wanted = list(status)
        if not set(wanted) <= {"Created", "Running", "Complete", "Succeeded", "Failed"}:
            raise ValueError("status must be a subset of Created, Running, Complete and Failed")
        job = self._jobs.find(name, self.namespace)
        for info in job.changes(timeout):
            view = self._view(job)
            for callback in callbacks or []:
                callback(view)
            # A short job may have been through them already.
            if view.status in wanted or (view.status == "Complete" and "Running" in wanted):
                return view
            if has_ended(info):
                break
        job.wait(check=True)
        raise JobFailed(f"TrainJob {name} has ended without reaching any of {wanted}")

    def delete_job(self, name: str) -> None:
        self._jobs.find(name, self.namespace).delete()

    def _view(self, job: Job) -> TrainJob:
        info = job.info()
        role = info["spec"]["roles"][0]
        device, count = ("gpu", role["gpus"]) if role["gpus"] else ("cpu", role["cpus"])
        steps = [Step(STEP + pod.replica, pod.phase, pod.name, device, str(count)) for pod in pods_of(info)]
        name = (
            document_of(info).get("spec", {}).get("runtimeRef", {}).get("name")
            or info["spec"]["preset"]
            or role["runtime"]
        )
        runtime = next(
            (_runtime(each) for each in self._jobs.client.runtimes() if each["name"] == name), Runtime(name)
        )
        return TrainJob(
            info["name"], parse_time(info["submitted_at"]), runtime, steps, _status(info), len(steps)
        )
