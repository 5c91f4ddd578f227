"""Sends what a job needs and the nodes cannot see."""

from __future__ import annotations

import base64
import os
from pathlib import Path

from muster import _code_record, _data, _git, _links, _snapshot, _trees, inside
from muster._api import Api, Json
from muster._ignore import decode_text
from muster.errors import InvalidJob, MusterError, warn

MAX_TEXT_BYTES = 1 << 20


def read_text_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidJob(f"cannot read {str(path)!r}: {error.strerror}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidJob(
            f"{str(path)!r} is over the limit of 1 MiB", "to run it in place, pass a list: [PATH]"
        )
    return data


class JobUpload:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._cluster = api.call("GetCluster")

    def send(self, spec: Json, payload: Json, private: bool) -> None:
        """With `private`, each replica gets its own copy of a shared directory, where that can be done."""
        self._send_files(spec, payload, private)
        if not spec["snapshot"]:
            return
        status = os.stat(spec["dir"])
        payload["dir_identity"] = f"{status.st_dev}:{status.st_ino}"
        payload["parent_job"] = os.environ.get("MUSTER_JOB_ID", "")
        try:
            # A job that this one submits starts with what this one has saved.
            inside.checkpoint()
        except (MusterError, OSError) as error:
            warn(f"saving this job's files: {error}")

    def _send_files(self, spec: Json, payload: Json, private: bool) -> None:
        # A project of uv's is read on the node, among the job's files. See common/base/installer.h.
        if spec["requirements"] and not spec["requirements"].endswith(("/uv.lock", "/pyproject.toml")):
            text = decode_text(read_text_file(spec["requirements"]))
            payload["requirements"] = base64.b64encode("\n".join([*text.splitlines(), ""]).encode()).decode()
        for role in spec["roles"]:
            self._send_image(role)
        for data in spec["data"]:
            if data["source"].startswith("/"):
                data["source"] = _data.place_of(data["source"], spec["dir"])
                sent = _data.upload(self._api, Path(data["source"]), self._cluster["data_limit_mib"])
                data.update({key: sent[key] for key in ["trees", "bytes", "file"]})
        directory = spec["dir"]
        if not directory:
            return
        payload["git"] = _git.read_head(Path(directory))
        holds_home = Path.home().resolve().is_relative_to(directory)
        if spec["sync"] == "never" or (spec["sync"] == "auto" and self._is_shared(directory)):
            if holds_home or not self._is_shared(directory):
                return
            if private and spec["sync"] == "auto":
                try:
                    self._send_snapshot(spec)
                except MusterError as error:
                    warn(f"the replicas share {directory}, as it cannot be copied: {error.message}")
            elif not spec["tune"]:
                _code_record.record_code(self._api, spec, payload)
        elif spec["sync"] == "auto" and holds_home:
            warn("the job runs in your home on each node: a home directory is sent only with sync=True")
            for role in spec["roles"]:
                role["chdir"] = "" if role["chdir"] == directory else role["chdir"]
            spec["dir"] = ""
        else:
            self._send_snapshot(spec)

    def send_modules(self, entries: list[_trees.Entry]) -> str:
        hint = "let the function read large data from files, instead of taking it as an argument or a global"
        _snapshot.check_size(
            entries, self._cluster["snapshot_limit_mib"], "the function with all that it uses", hint
        )
        return _trees.upload(self._api, entries, "the function")

    def _is_shared(self, path: str) -> bool:
        return any(Path(path).is_relative_to(shared) for shared in self._cluster["shared_paths"])

    def _send_image(self, role: Json) -> None:
        path = role["image"]
        # One that is not here may be on the nodes.
        if path.startswith("/") and not self._is_shared(path) and os.path.isfile(path):
            entry = _snapshot.describe(Path(path).resolve(), os.path.basename(path))
            role["image_tree"] = _trees.upload(self._api, [entry] if entry else [], "the image")

    def _snapshot_of_parent(self, directory: str) -> str:
        """That of the job that this process runs in. With that job's changes, it is all of the directory."""
        if not (parent := os.environ.get("MUSTER_JOB_ID")):
            return ""
        spec = self._api.call("GetJob", {"job": parent, "brief": True})["spec"]
        return str(spec["snapshot"]) if spec["dir"] == directory else ""

    def _send_snapshot(self, spec: Json) -> None:
        root = Path(spec["dir"])
        images = {role["image"] for role in spec["roles"]}
        data = [each["source"] for each in spec["data"] if each["source"].startswith("/")]
        # A link on the way to data leads out of the directory, and gives way to a directory.
        links = [str(above) for each in data for above in Path(each).parents if above.is_symlink()]
        try:
            project = _snapshot.Project(root, without=self._api.endpoint.local_dir, data=data + links)
            if project.git_failure:
                warn(
                    f"the snapshot may lack files that git tracks but ignores ({project.git_failure}); "
                    "make `git ls-files` work there, or name them with '!' in .musterignore"
                )
            entries = [entry for entry in project.entries if str(root / entry.path) not in images]
            is_too_large = sum(entry.size for entry in entries) > self._cluster["snapshot_limit_mib"] << 20
            if is_too_large and (inherited := self._snapshot_of_parent(spec["dir"])):
                spec["snapshot"] = inherited
                return
            _snapshot.check_size(
                entries, self._cluster["snapshot_limit_mib"], f"the snapshot of {root}", _snapshot.LEAVE_OUT
            )
            if lines := _links.explain_dangling(root, entries, [*self._cluster["shared_paths"], *data]):
                warn("\n".join(lines))
            spec["snapshot"] = _trees.upload(self._api, entries, "the snapshot")
        except OSError as error:
            raise InvalidJob(
                f"the snapshot: cannot read {error.filename!r}: {error.strerror}", _snapshot.LEAVE_OUT
            ) from None
