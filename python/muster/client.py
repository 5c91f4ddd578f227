"""The way into a cluster."""

from __future__ import annotations

import getpass
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from muster import _data, _function, _tuning
from muster._api import Api, Json
from muster._endpoint import find_endpoint, remote_endpoint, save_context
from muster._submission import Submission
from muster._tables import Listing
from muster.errors import InvalidJob, MusterError, warn
from muster.job import HEADINGS, Job
from muster.study import HEADINGS as STUDY_HEADINGS
from muster.study import Study

Work = Union[Callable[..., Any], Sequence[Any], Mapping[str, Any], "os.PathLike[str]", None]


def _submission(
    work: Work, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: Json
) -> Submission:
    submission = Submission(options)
    if isinstance(args, (str, bytes, Mapping)):
        raise InvalidJob("args is a list", "write args=[...], or kwargs={...}")
    if "command" in options and work is not None:
        raise InvalidJob("there is both something to run and a `command`", "drop one of the two")
    if callable(work):
        submission.call = _function.Call(work, args, kwargs or {})
        options.update(command=_function.COMMAND, name=options.get("name") or submission.call.name)
        return submission
    is_file = isinstance(work, os.PathLike) or (
        isinstance(work, str) and "\n" not in work and os.path.isfile(work)
    )
    if kwargs or (args and not is_file):
        raise InvalidJob("only a function takes kwargs, and only a function or a script args")
    if is_file:
        submission.take_file(str(work))
        submission.args = list(map(str, args))
    elif isinstance(work, Mapping):
        submission.take_mapping(work)
    elif isinstance(work, str) and "\n" in work:
        submission.text, submission.file_name = work.encode(), "text"
    elif isinstance(work, str):
        if work.endswith((".yaml", ".yml", ".json", ".py", ".sbatch")) and " " not in work:
            raise InvalidJob(f"there is no file {work!r} in {os.getcwd()}")
        options.update(command=work)
    elif isinstance(work, Sequence):
        options.update(command=list(map(str, work)))
    elif work is not None:
        raise InvalidJob(
            f"a {type(work).__name__} is nothing to run", "pass the function itself, without calling it"
        )
    return submission


class Client:
    """With no arguments it finds the cluster as `muster` does. It connects when it is first used."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        """`address` is HOST[:PORT], or the path of a socket. The token defaults to MUSTER_TOKEN."""
        token = token or os.environ.get("MUSTER_TOKEN", "")
        self._api = Api(remote_endpoint(address, token) if address else find_endpoint())

    def submit(
        self,
        work: Work = None,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        request_key: str | None = None,
        **options: object,
    ) -> Job:
        """Queues a job, and returns at once.

        `work` is a function, which every process calls; a command, as a list or as one line for the shell;
        the path or text of a script, a spec or a manifest; or one of the last two as a dict. The options are
        those of `muster submit`, with underscores, such as nodes=2, gpus=1, time="2h" and packages=["tqdm"].
        """
        began_ns = time.time_ns()
        return Job(self._api, _submission(work, args, kwargs, options).send(self._api, request_key), began_ns)

    def tune(
        self,
        work: Work = None,
        parameters: Mapping[str, object] | None = None,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        request_key: str | None = None,
        **options: object,
    ) -> Study:
        """Starts an experiment, and returns at once.

        `work` is as for `submit`. A function gets the parameters as keyword arguments, and may return its
        score or a dict of metrics; anything else has {{name}} where a value goes. The options are those of
        `muster tune submit`, such as gpus=1, maximize="accuracy", max_trials=12 and early_stopping="asha".
        """
        search = {key: value for key in _tuning.KEYS if (value := options.pop(key, None)) is not None}
        submission = _submission(work, args, kwargs, options)
        submission.is_experiment = True
        described, labels = _tuning.describe(parameters or {}, submission.call is not None)
        if submission.call:
            objective = str(search.get("maximize") or search.get("minimize"))
            options["command"] = [
                *_function.COMMAND,
                *_tuning.bind(submission.call, described, labels, objective),
            ]
        if search or described:
            options["tune"] = {**search, "parameters": described}
        return Study(self._api, submission.send(self._api, request_key), labels)

    def study(self, experiment: str | int) -> Study:
        """By its id, or your newest of that name."""
        return Study(self._api, self._api.call("GetExperiment", {"experiment": str(experiment)}))

    def studies(self, *, all_users: bool = False) -> Listing[Study]:
        """Your experiments, as `muster tune list` lists them."""
        found = self._api.pages("ListExperiments", "experiments", {"all_users": all_users})
        return Listing((Study(self._api, info) for info in found), STUDY_HEADINGS, Study._row)

    def dry_run(
        self,
        work: Work = None,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: object,
    ) -> Json:
        """Returns the spec that `submit` would send."""
        spec: Json = _submission(work, args, kwargs, options).read(self._api, dry_run=True)["spec"]
        return spec

    def job(self, job: str | int) -> Job:
        """By its id, or your newest of that name."""
        return Job(self._api, self._api.call("GetJob", {"job": str(job), "brief": True}))

    def jobs(
        self,
        *,
        all: bool = False,
        user: str = "",
        project: str = "",
        name: str = "",
        state: str | Sequence[str] = (),
    ) -> Listing[Job]:
        """Everybody's unfinished jobs, as `muster queue` lists them; with `all`, finished ones too."""
        states = [each.upper() for each in ([state] if isinstance(state, str) else state)]
        request = {"all": all, "user": user, "project": project, "name": name, "states": states}
        return Listing(
            (Job(self._api, info) for info in self._api.pages("ListJobs", "jobs", request)),
            HEADINGS,
            Job._row,
        )

    def nodes(self) -> Listing[Json]:
        """As `muster nodes --json` prints them."""
        return Listing(
            self._api.pages("ListNodes", "nodes", {}),
            ["NAME", "STATE", "CPUS", "GPUS", "JOBS"],
            lambda node: [
                node["name"],
                node["state"],
                f"{node['cpus_allocated']}/{node['cpus']}",
                len(node["gpus"]),
                " ".join(node["jobs"]),
            ],
        )

    def runtimes(self) -> Listing[Json]:
        """The runtimes and presets, each with the accelerators on offer."""
        keys = ["name", "runtime", "image", "description"]
        return Listing(
            self._api.call("ListRuntimes")["runtimes"],
            [key.upper() for key in keys],
            lambda each: [each[key] for key in keys],
        )

    def put_data(self, name: str, path: str | os.PathLike[str], *, project: str = "") -> Json:
        """Stores a directory or a file as `muster data put` does. Jobs read it with data="data:NAME"."""
        if str(path).startswith(("s3://", "job:")):
            raise InvalidJob("put_data takes a path on this machine", f"run `muster data put {name} {path}`")
        root = Path(os.path.abspath(os.path.expanduser(path)))
        sent = _data.upload(self._api, root, self._api.call("GetCluster")["data_limit_mib"], project)
        return self._api.call(
            "PutDataSet", {"data_set": {"name": name, "project": project, "source": str(root), **sent}}
        )

    def data_sets(self) -> Listing[Json]:
        """As `muster data list --json` prints them."""
        keys = ["name", "project", "user", "bytes", "files", "source"]
        return Listing(
            self._api.call("ListDataSets")["data_sets"],
            [key.upper() for key in keys],
            lambda each: [each[key] for key in keys],
        )

    def remove_data(self, name: str) -> None:
        """`name` is NAME or PROJECT/NAME."""
        self._api.call("RemoveDataSet", {"name": name})

    def storage(self) -> Json:
        """As `muster storage --json` prints it."""
        return self._api.call("GetStorage")

    def __repr__(self) -> str:
        return f"<Client of {self._api.endpoint}>"


def login(address: str, token: str | None = None, *, name: str | None = None) -> Client:
    """Checks the token, and remembers the cluster as `muster login` does, so that `Client()` finds it.

    Without a token it asks for one, which then stays out of a notebook's file.
    """
    client = Client(address, token or getpass.getpass("Token: "))
    endpoint = client._api.endpoint
    name = name or next((each.rpartition(":")[0].strip("[]") for each in endpoint.addresses), "")
    if name in ("", "local", "host") or not name.isprintable():
        raise MusterError(
            f"a context cannot be named {name!r}", "pass HOST[:PORT], and another name=", "INVALID"
        )
    client._api.call("GetCluster")
    save_context(name, endpoint)
    for variable in ("MUSTER_ADDR", "MUSTER_DIR"):
        if os.environ.get(variable):
            warn(f"{variable} is set, and goes before this login")
    return client
