"""A job on the cluster."""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Union

from muster import _logs, _pulling, _results, _tables
from muster._api import Api, Json, deadline_in, hold_ms
from muster._files import File, Files
from muster._logs import LogLine
from muster._namesakes import Namesakes
from muster.errors import MusterError, NotFound, warn
from muster.metric import Metric, metric_of

Paths = Union[str, "os.PathLike[str]", Sequence[Union[str, "os.PathLike[str]"]]]
FINAL = ("SUCCEEDED", "FAILED", "CANCELLED")
HEADINGS = ["ID", "NAME", "USER", "STATE", "REPLICAS", "GPUS", "MESSAGE"]


@dataclass(frozen=True)
class Replica:
    """Until it is placed, its state is PENDING and it has no node."""

    name: str
    role: str
    index: int
    state: str
    node: str | None
    cpus: int
    gpus: tuple[str, ...]


def replicas_of(info: Json) -> list[Replica]:
    if info["replicas"]:
        return [
            Replica(
                each["name"],
                each["role"],
                each["index"],
                each["state"],
                each["node"],
                each["cpus"],
                tuple(each["gpus"]),
            )
            for each in info["replicas"]
        ]
    return [
        Replica(f"{role['name']}-{index}", role["name"], index, "PENDING", None, role["cpus"], ())
        for role in info["spec"]["roles"]
        for index in range(role["replicas"])
    ]


class Job:
    """Each property asks the scheduler anew. `Client.submit`, `job` and `jobs` give these."""

    def __init__(self, api: Api, info: Json, submitted_ns: int = 0) -> None:
        self._api = api
        self._seen = info
        # By this machine's clock, and before the snapshot was taken. 0: it was submitted elsewhere.
        self._submitted_ns = submitted_ns
        self.id: str = info["id"]
        self.name: str = info["name"]

    def info(self) -> Json:
        """All that `muster show --json` prints."""
        self._seen = self._api.call("GetJob", {"job": self.id})
        return self._seen

    @property
    def state(self) -> str:
        """PENDING, STARTING, RUNNING, STOPPING, SUCCEEDED, FAILED or CANCELLED."""
        return str(self._glance()["state"])

    @property
    def message(self) -> str:
        """Why it waits, or how it ended."""
        return str(self._glance()["message"])

    @property
    def exit_code(self) -> int | None:
        code: int | None = self._glance()["exit_code"]
        return code

    @property
    def replicas(self) -> list[Replica]:
        return replicas_of(self._glance())

    def wait(
        self,
        timeout: float | None = None,
        *,
        until: Literal["ended", "running"] = "ended",
        check: bool = False,
    ) -> Job:
        """Raises TimeoutError after `timeout` seconds and, with `check`, JobFailed. It stops nothing."""
        if until not in ("ended", "running"):
            raise ValueError(f"until is 'ended' or 'running', not {until!r}")
        for info in self.changes(timeout):
            if until == "running" and info["state"] == "RUNNING":
                break
        if check and self._seen["state"] in ("FAILED", "CANCELLED"):
            raise _results.failure_of(self.info())
        return self

    def changes(self, timeout: float | None = None) -> Iterator[Json]:
        """Its `info`, less events and earlier attempts: now, and whenever it may have changed, to its end."""
        for info in self.watch(timeout):
            yield info
            if info["state"] in FINAL:
                return

    def watch(self, timeout: float | None = None) -> Iterator[Json]:
        """As `changes`, but it goes on after the end, as a job can be requeued."""
        deadline = deadline_in(timeout)
        after = 0
        while True:
            try:
                info = self._glance(deadline)
                yield info
                if time.monotonic() < deadline:
                    jobs = [self.id] if info["number"] else [self.id, info["array_id"]]
                    request = {
                        "jobs": jobs,
                        "after": after or info["last_event"],
                        "wait_ms": hold_ms(deadline),
                    }
                    after = self._api.call("Watch", request, deadline)["next"]
                    continue
            except MusterError as error:
                if error.code == "UNAVAILABLE" and time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id}: {error.message}") from None
                raise
            raise TimeoutError(f"job {self.id} is still {info['state']}: {info['message']}")

    def logs(
        self,
        follow: bool = False,
        *,
        rank: int | Sequence[int] = (),
        replica: str | Sequence[str] = (),
        attempt: int | None = None,
        tail: int | None = None,
        prefix: bool = True,
    ) -> Iterator[LogLine]:
        """Lines without their ends. With `follow`, until the job ends, through its wait and its restarts."""
        request: Json = {
            "job": self.id,
            "ranks": [rank] if isinstance(rank, int) else list(rank),
            "replicas": [replica] if isinstance(replica, str) else list(replica),
        }
        if attempt is not None:
            request["attempt"] = attempt
        if tail is None:
            return _logs.read_lines(self._api, request, follow, prefix)
        if follow:
            return _logs.read_lines(self._api, {**request, "tail": tail}, follow, prefix)
        # The scheduler may start earlier than it was asked to.
        last: dict[int, deque[LogLine]] = defaultdict(lambda: deque(maxlen=tail))
        for line in _logs.read_lines(self._api, {**request, "tail": tail}, follow, prefix):
            last[line.rank].append(line)
        return (line for lines in last.values() for line in lines)

    def follow(self) -> None:
        """Prints why it waits, its log as that comes, and how it ended. An interrupt leaves it running."""
        said = ""
        for info in self.changes():
            if info["state"] not in ("PENDING", "STARTING"):
                break
            if info["message"] not in (said, "starting"):
                said = self._say(info["message"])
        for line in self.logs(follow=True):
            print(line, flush=True)
        self._say(self.wait().message)
        files = self._seen["files"]
        for warning in files["warnings"] if files else []:
            self._say(warning)

    def explain(self) -> Json:
        """All that `muster explain --json` prints: why it waits, until when, and what would start sooner."""
        return self._api.call("ExplainJob", {"job": self.id})

    def update(
        self,
        *,
        priority: int | None = None,
        time_limit_s: int | None = None,
        queue: str | None = None,
        preemptible: bool | None = None,
    ) -> None:
        """Changes it while it waits."""
        terms = {
            "priority": priority,
            "time_limit_s": time_limit_s,
            "queue": queue,
            "preemptible": preemptible,
        }
        self._change("UpdateJob", **{key: value for key, value in terms.items() if value is not None})

    def metrics(self) -> dict[str, Metric]:
        """What it has reported so far, through all its attempts."""
        found = self._api.call("GetMetrics", {"job": self.id})
        if found.get("damage"):
            warn(found["damage"])
        return {each["name"]: metric_of(each) for each in found["metrics"]}

    def result(self, timeout: float | None = None) -> Any:  # noqa: ANN401
        """Waits, and returns what rank 0's function returned, or raises what the first to fail raised."""
        info = self.wait(timeout).info()
        if info["array"]:
            raise MusterError(
                f"job {self.id} is an array", f"ask each element, as in client.job('{self.id}_0')", "INVALID"
            )
        if info["spec"]["modules"]:
            return _results.outcome_of(self._api, info)
        self.wait(check=True)
        return None

    def files(
        self, *, path: Paths = (), checkpoint: bool = False, code: bool = False, unfinished: bool = False
    ) -> list[File]:
        """What `pull` would fetch with the same arguments."""
        return [file for files in self._list(path, checkpoint, code, unfinished) for file in files.listed()]

    def pull(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        path: Paths = (),
        checkpoint: bool = False,
        code: bool = False,
        unfinished: bool = False,
        in_place: bool = False,
    ) -> Path:
        """Fetches its outputs and what it changed in its workspace, and returns the directory.

        That is output-ID or the like unless you name one. The options are those of `muster pull`. With
        `in_place`, as with `muster run --pull`, the files go to the directory that it was submitted from, and
        none is lost that has changed there since, or that the snapshot left out.
        """
        kind = "checkpoint" if checkpoint else "code" if code else "output"
        listings = self._list(path, checkpoint, code, unfinished)
        if not any(files.entries for files in listings):
            raise NotFound(
                f"job {self.id} has no {kind}", "`files` lists what it has saved so far", "NOT_FOUND"
            )
        spec = self._seen["spec"]
        home = (spec["snapshot"] and spec["dir"]) or "."
        target = Path(directory or (home if in_place else f"{kind}-{self.id}"))
        for files in listings:
            if not unfinished:
                Namesakes(files, target).spare_whole()
            if in_place:
                _pulling.spare_users_files(self._api, files, target, self._submitted_ns)
            else:
                Namesakes(files, target).move_edited_aside(_pulling.submission_ns(files.job))
            Namesakes(files, target).move_stale_journals_aside()
            if not (code or unfinished):
                _pulling.warn_of_files(files.job)
            files.write(target)
        for each in [] if isinstance(path, (str, os.PathLike)) else path:
            if not any(files.entries for files in self._list(each, checkpoint, code, unfinished)):
                raise NotFound(
                    f"job {self.id} has no file {os.fspath(each)!r}", "`files` lists what it has", "NOT_FOUND"
                )
        return target

    def cancel(self) -> None:
        """Starts to stop it, and returns."""
        self._change("CancelJob")

    def hold(self) -> None:
        self._change("HoldJob")

    def release(self) -> None:
        self._change("ReleaseJob")

    def requeue(self, hold: bool = False) -> None:
        """Runs it again, under the same id."""
        self._change("RequeueJob", hold=hold)

    def signal(self, number: int) -> None:
        """To each process's group. The number is Linux's."""
        self._change("SignalJob", signal=int(number))

    def delete(self) -> None:
        """Cancels it, and returns when its record, logs and files are gone."""
        self._change("RemoveJob")
        try:
            deque(self.watch(), maxlen=0)
        except NotFound:
            return

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (other.id, other._api.endpoint) == (self.id, self._api.endpoint)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.name!r}>"

    def _repr_html_(self) -> str:
        try:
            replicas = [
                [each.name, each.state, each.node, each.cpus, len(each.gpus)] for each in self.replicas
            ]
        except MusterError as error:
            return _tables.as_html(HEADINGS[:2] + HEADINGS[-1:], [[self.id, self.name, error.message]])
        return _tables.as_html(HEADINGS, [self._row()]) + _tables.as_html(
            ["REPLICA", "STATE", "NODE", "CPUS", "GPUS"], replicas
        )

    def _list(self, path: Paths, checkpoint: bool, code: bool, unfinished: bool) -> list[Files]:
        if code and (checkpoint or unfinished):
            raise ValueError("code goes with neither checkpoint nor unfinished")
        paths = [os.fspath(each) for each in ([path] if isinstance(path, (str, os.PathLike)) else path)]
        kind = "CHECKPOINT" if checkpoint else "CODE" if code else "RESULTS"
        return _pulling.list_files(self._api, self._glance(), kind, paths, unfinished)

    def _row(self) -> list[object]:
        info, roles = self._seen, self._seen["spec"]["roles"]
        counts = [
            sum(role["replicas"] for role in roles),
            f"{sum(role['replicas'] * (role['gpu_share'] or role['gpus']) for role in roles):.12g}",
        ]
        return [self.id, self.name, info["user"], info["state"], *counts, info["message"]]

    def _glance(self, until: float | None = None) -> Json:
        self._seen = self._api.call("GetJob", {"job": self.id, "brief": True}, until)
        return self._seen

    def _change(self, method: str, **fields: object) -> None:
        self._api.change(method, {"job": self.id, **fields})

    def _say(self, message: str) -> str:
        print(_logs.printable(f"job {self.id}: {message}"), file=sys.stderr, flush=True)
        return message
