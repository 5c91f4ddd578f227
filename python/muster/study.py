"""An experiment on the cluster."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from muster import _tables
from muster._api import Api, Json, deadline_in, hold_ms
from muster._tuning import Labels
from muster.errors import JobFailed, MusterError, NotFound
from muster.job import Job

HEADINGS = ["ID", "NAME", "USER", "STATE", "ALGORITHM", "TRIALS", "BEST"]


@dataclass(frozen=True)
class Trial:
    """As it stood when asked for. In `metrics` the objective has the score, and others their latest."""

    trial: int
    state: str
    score: float | None
    parameters: dict[str, Any]
    metrics: dict[str, float]
    message: str
    job_id: str
    _api: Api = field(repr=False, compare=False)

    @property
    def job(self) -> Job:
        """With its logs, outputs, result and whole series of metrics."""
        return Job(self._api, self._api.call("GetJob", {"job": self.job_id, "brief": True}))


class Study:
    """It runs with or without this object. `Client.tune`, `study` and `studies` give these."""

    def __init__(self, api: Api, info: Json, labels: Labels | None = None) -> None:
        self._api = api
        self._seen = info
        self._labels = labels or {}
        self.id: str = info["id"]
        self.name: str = info["name"]

    def info(self) -> Json:
        """What `muster tune show --json` prints, less the trials."""
        self._seen = self._api.call("GetExperiment", {"experiment": self.id})
        return self._seen

    @property
    def state(self) -> str:
        """RUNNING, STOPPING, SUCCEEDED, FAILED or STOPPED."""
        return str(self.info()["state"])

    @property
    def message(self) -> str:
        """Why it waits, or how it ended."""
        return str(self.info()["message"])

    def wait(self, timeout: float | None = None, *, check: bool = False) -> Study:
        """Raises TimeoutError after `timeout` seconds and, with `check`, JobFailed. It stops nothing."""
        deadline = deadline_in(timeout)
        while True:
            try:
                request = {"experiment": self.id, "wait_ms": hold_ms(deadline)}
                info = self._seen = self._api.call("GetExperiment", request, deadline)
            except MusterError as error:
                if error.code == "UNAVAILABLE" and time.monotonic() >= deadline:
                    raise TimeoutError(f"experiment {self.id}: {error.message}") from None
                raise
            if info["ended_at"]:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"experiment {self.id} is still {info['state']}, with {self._progress()} trials ended"
                )
        if check and info["state"] != "SUCCEEDED":
            raise JobFailed(f"experiment {self.id} {info['state'].lower()}: {info['message']}")
        return self

    def best(self) -> Trial:
        """Of the trials that have ended so far. Raises NotFound if none has a score."""
        if not (info := self.info())["best"]:
            hint = info["message"] or "`wait()` first; `trials()` tells how each stands"
            raise NotFound(f"no trial of experiment {self.id} has ended with a score", hint, "NOT_FOUND")
        return self._trial(info["best"])

    def pull(self, directory: str | os.PathLike[str] | None = None) -> Path:
        """Fetches the files of the best trial, as `Job.pull` does."""
        return self.best().job.pull(directory)

    def trials(self) -> _tables.Listing[Trial]:
        """Best first."""
        search = self.info()["spec"]["tune"]
        sign = -1 if search["maximize"] else 1
        names = [parameter["name"] for parameter in search["parameters"] if parameter["type"] != "constant"]
        trials = map(self._trial, self._api.pages("ListTrials", "trials", {"experiment": self.id}))
        return _tables.Listing(
            sorted(trials, key=lambda trial: (trial.score is None, sign * (trial.score or 0))),
            ["TRIAL", "JOB", "STATE", search["objective"], *names, "MESSAGE"],
            lambda trial: [
                trial.trial,
                trial.job_id,
                trial.state,
                *(
                    f"{cell:.6g}" if isinstance(cell, float) else cell
                    for cell in [trial.score, *map(trial.parameters.get, names)]
                ),
                trial.message,
            ],
        )

    def update(
        self, *, max_trials: int | None = None, parallel: int | None = None, max_failed: int | None = None
    ) -> Study:
        """Changes its budgets. One that has ended goes on."""
        self._change("UpdateExperiment", max_trials=max_trials, parallel=parallel, max_failed=max_failed)
        return self

    def stop(self, *, drain: bool = False) -> None:
        """Starts no more trials and, without `drain`, cancels the unfinished ones."""
        self._change("StopExperiment", drain=drain)

    def delete(self) -> None:
        """Returns when it is gone, with its trials' jobs, logs and files."""
        self._change("RemoveExperiment")
        with contextlib.suppress(NotFound):
            self.wait()

    def __repr__(self) -> str:
        return f"<Study {self.id} {self.name!r}>"

    def _repr_html_(self) -> str:
        try:
            trials = self.trials()
        except MusterError as error:
            return _tables.as_html(["ID", "NAME", "MESSAGE"], [[self.id, self.name, error.message]])
        return _tables.as_html(HEADINGS, [self._row()]) + trials._repr_html_()

    def _progress(self) -> str:
        counts = self._seen["counts"]
        return f"{counts['total'] - counts['unfinished']}/{self._seen['max_trials']}"

    def _row(self) -> list[object]:
        info = self._seen
        return [
            self.id,
            self.name,
            info["user"],
            info["state"],
            info["algorithm"],
            self._progress(),
            (info["best"] or {}).get("score"),
        ]

    def _trial(self, info: Json) -> Trial:
        parameters = {}
        for each in self._seen["parameters"]:
            name = each["name"]
            plain = info["parameters"][name]
            parameters[name] = self._labels.get(name, {}).get(
                info["values"][name], float(plain) if each["type"] == "float" else plain
            )
        metrics = {name: float(value) for name, value in info["metrics"].items()}
        score = None if info["score"] is None else float(info["score"])
        return Trial(
            info["trial"], info["state"], score, parameters, metrics, info["message"], info["job"], self._api
        )

    def _change(self, method: str, **fields: object) -> None:
        self._api.change(method, {"experiment": self.id, **fields})
