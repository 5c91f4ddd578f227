"""What the training operator's two clients share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from muster import _function
from muster._api import Json
from muster.compat import constants
from muster.compat._jobs import Pod, document_of, has_ended, kind_of, pods_of, tell
from muster.compat._models import to_document
from muster.errors import MusterError
from muster.job import Job

# The key of its replicas, and its container's name.
KINDS = {
    "PyTorchJob": ("pytorchReplicaSpecs", "pytorch"),
    "TFJob": ("tfReplicaSpecs", "tensorflow"),
    "JAXJob": ("jaxReplicaSpecs", "jax"),
    "XGBoostJob": ("xgbReplicaSpecs", "xgboost"),
    "MPIJob": ("mpiReplicaSpecs", "mpi"),
}
# The operator would go on for good, and hold the GPUs.
FUNCTION_RESTARTS = 3


def _seconds(time: str) -> str:
    return time[:19] + "Z"


def _title(role: str) -> str:
    return "PS" if role == "ps" else role.capitalize()


def _conditions(info: Json) -> list[Json]:
    last_attempt = info["attempts"][-1] if info["attempts"] else {}
    found = [("Created", "True", info["submitted_at"], "is created")]
    if info["reason"] == "HELD":
        found.append(("Suspended", "True", info["events"][-1]["time"], "is suspended"))
    elif (
        info["started_at"]
        and info["state"] in ("PENDING", "STARTING")
        and (info["attempt"] > 0 or last_attempt["ended_at"])
    ):
        found.append(
            ("Restarting", "True", last_attempt["ended_at"] or last_attempt["placed_at"], "is restarting")
        )
    elif info["started_at"] and info["state"] != "STARTING":
        found.append(("Running", str(not has_ended(info)), info["started_at"], "is running"))
    if info["state"] == "SUCCEEDED":
        found.append(("Succeeded", "True", info["ended_at"], "successfully completed"))
    elif has_ended(info):
        found.append(("Failed", "True", info["ended_at"], f"has failed: {info['message']}"))
    return [
        {
            "type": name,
            "status": status,
            "reason": kind_of(info) + name,
            "message": f"{kind_of(info)} {info['name']} {text}.",
            "lastUpdateTime": _seconds(time),
            "lastTransitionTime": _seconds(time),
        }
        for name, status, time, text in found
    ]


def _status(info: Json) -> Json:
    counts: dict[str, dict[str, int]] = {}
    for pod in pods_of(info):
        own = counts.setdefault(_title(pod.role), {})
        if key := {"Running": "active", "Succeeded": "succeeded", "Failed": "failed"}.get(pod.phase):
            own[key] = own.get(key, 0) + 1
    status = {
        "conditions": _conditions(info),
        "replicaStatuses": counts,
        "startTime": _seconds(info["submitted_at"]),
    }
    return {**status, "completionTime": _seconds(info["ended_at"])} if has_ended(info) else status


def view(job: Job) -> Json:
    """As `kubectl get -o json` would print it."""
    info = job.info()
    kind, document = kind_of(info), document_of(info)
    specs_key, container = KINDS[kind]
    specs = {
        _title(role["name"]): {
            "replicas": role["replicas"],
            "template": {
                "spec": {
                    "containers": [{"name": container, "image": role["image"], "command": role["command"]}]
                }
            },
        }
        for role in info["spec"]["roles"]
    }
    own = {"name": info["name"], "namespace": info["spec"]["project"], "uid": info["id"], "generation": 1}
    return {
        "apiVersion": document.get("apiVersion", constants.API_VERSION),
        "kind": kind,
        "metadata": {
            **document.get("metadata", {}),
            **own,
            "creationTimestamp": _seconds(info["submitted_at"]),
        },
        "spec": document.get("spec", {specs_key: specs}),
        "status": _status(info),
    }


def holds(document: Json, conditions: Collection[str]) -> bool:
    found = (document.get("status") or {}).get("conditions", [])
    return any(each["type"] in conditions and each["status"] == "True" for each in found)


def watch(job: Job, timeout: float) -> Iterator[Json]:
    """Its view, now and at each change. It ends with TimeoutError."""
    last = None
    for _ in job.watch(timeout):
        if (document := view(job)) != last:
            yield (last := document)


def state_line(document: Json | None) -> str:
    """With None, the heading."""
    last = (
        document["status"]["conditions"][-1] if document else {"type": "STATE", "lastTransitionTime": "TIME"}
    )
    name = document["metadata"]["name"] if document else "NAME"
    return f"{name:<30} {last['type']:<20} {last['lastTransitionTime']:<30}"


def choose_pods(
    job: Job, master: bool, replica_type: str | None, replica_index: int | str | None
) -> list[Pod]:
    pods = pods_of(job.info())
    if replica_type and replica_type.lower() not in (
        "chief",
        "master",
        "worker",
        "ps",
        "evaluator",
        "launcher",
    ):
        raise ValueError(f"there is no replica type {replica_type!r}")
    # To name a replica is to want that one, although `master` is on by default.
    if master and replica_type is None and replica_index is None:
        return pods[:1]
    return [
        pod
        for pod in pods
        if (not replica_type or pod.role == replica_type.lower())
        and (replica_index is None or pod.index == int(replica_index))
    ]


def read_logs(job: Job, pods: Sequence[Pod], follow: Callable[[str], None] | None) -> dict[str, str]:
    """`follow` gets each line as it comes."""
    names = {pod.replica: pod.name for pod in pods if follow or pod.phase != "Pending"}
    lines: dict[str, list[str]] = {name: [] for name in names.values()}
    for line in job.logs(follow is not None, replica=list(names)) if names else []:
        lines[names[line.replica]].append(line.text + "\n")
        if follow:
            follow(f"[Pod {names[line.replica]}]: {line.text}")
    return {name: "".join(each) for name, each in lines.items()}


def tell_logs(job: Job, pods: Sequence[Pod], follow: bool, word: str) -> None:
    for name, text in read_logs(job, pods, tell if follow else None).items():
        if not follow:
            tell(f"The logs of {word} {name}:\n {text}")


def patch(job: Job, changed: object) -> None:
    """Only `suspend` can change."""
    document, shown = to_document(changed), view(job)
    wanted, present = document.get("spec", {}), shown["spec"]
    labels = document.get("metadata", {}).get("labels", {})
    same_labels = labels.items() <= shown["metadata"].get("labels", {}).items()
    suspend = wanted.get("runPolicy", {}).pop("suspend", None)
    policy = present.get("runPolicy", {})
    same_policy = all(policy.get(key) == value for key, value in wanted.pop("runPolicy", {}).items())
    if not (same_policy and same_labels) or any(present.get(key) != value for key, value in wanted.items()):
        raise MusterError(
            "only runPolicy.suspend of a job can change", "delete it, and create it anew", "INVALID"
        )
    if suspend:
        job.hold() if job.state == "PENDING" else job.requeue(hold=True)
    elif suspend is not None and job.state == "PENDING":
        job.release()


def function_call(function: Callable[..., Any], parameters: Mapping[str, Any] | None) -> _function.Call:
    if not callable(function):
        raise ValueError(f"the training function must be callable, not a {type(function).__name__}")
    return _function.Call(function, [] if parameters is None else [parameters], returns=False)


def job_document(
    kind: str, metadata: Json, replicas: Mapping[str, int | None], container: Json, **more: object
) -> Json:
    """`more` is `volumes` for the pods, and keys of the job's spec."""
    if not any(replicas.values()):
        raise ValueError(f"a {kind} needs at least one replica")
    specs_key, name = KINDS[kind]
    pod = {"containers": [{"name": name, **container}], "volumes": more.pop("volumes", None)}
    specs = {
        role: {"replicas": count, "restartPolicy": "OnFailure", "template": {"spec": pod}}
        for role, count in replicas.items()
        if count
    }
    spec = {specs_key: specs, "runPolicy": {"backoffLimit": FUNCTION_RESTARTS}, **more}
    return dict(
        to_document({"apiVersion": constants.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
    )
