"""From what a user passes to a submitted job. The scheduler does the reading, so that there is one reader."""

from __future__ import annotations

import base64
import datetime
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from muster import _function
from muster._api import Api, Json
from muster._job_upload import JobUpload, read_text_file
from muster.errors import InvalidJob, warn

# Of text that the user never saw.
MADE_UP_PLACE = re.compile(r"\b(?:options|<dict>)(?::\d+)?: ")


def _plain(value: object) -> object:
    if isinstance(value, datetime.timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, datetime.datetime):
        return value.astimezone().strftime("%Y-%m-%dT%H:%M:%S%z")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return f"{value.start}-{value.stop - 1}:{value.step}"
    # Such as NumPy's numbers.
    if callable(item := getattr(value, "item", None)):
        return item()
    raise InvalidJob(
        f"a job cannot have a {type(value).__name__}: {value!r:.80}", "use text, numbers, lists and dicts"
    )


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False)


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


@dataclass
class Submission:
    options: Json
    text: bytes = b""
    file_name: str = ""
    args: Sequence[str] = ()
    call: _function.Call | None = None
    # See JobUpload.send.
    private: bool = False
    # What the spec gets beside what is read.
    document: Json = field(default_factory=dict)
    is_experiment: bool = False

    def take_file(self, path: str | Path) -> None:
        self.text, self.file_name = read_text_file(path), os.fspath(path)
        if not self.text:
            raise InvalidJob(f"{self.file_name} is empty")

    def take_mapping(self, mapping: Mapping[str, object]) -> None:
        self.text, self.file_name = to_json(mapping).encode(), "<dict>"

    def read(self, api: Api, dry_run: bool) -> Json:
        options = {name: value for name, value in self.options.items() if value is not None}
        # Or its results might lie where this machine cannot see.
        if api.endpoint.is_outside:
            options.setdefault("store_files", True)
        request = {
            "text": base64.b64encode(self.text).decode(),
            "file_name": self.file_name,
            "args": list(self.args),
            "options": to_json(options),
            "dir": os.getcwd(),
            "is_outside": api.endpoint.is_outside,
            "dry_run": dry_run,
            "experiment": self.is_experiment,
        }
        try:
            read = api.call(
                "ReadSpec", {**request, "environment": self._environment(api, str(request["options"]))}
            )
        except InvalidJob as error:
            raise InvalidJob(MADE_UP_PLACE.sub("", error.message), error.hint, error.code) from None
        for warning in read["warnings"]:
            warn(MADE_UP_PLACE.sub("", warning))
        return read

    def send(self, api: Api, request_key: str | None = None) -> Json:
        read = self.read(api, dry_run=False)
        spec, payload = read["spec"], {**read["payload"], "umask": _umask()}
        modules = self.call and _function.pack(self.call)
        upload = JobUpload(api)
        upload.send(spec, payload, self.private)
        if modules:
            spec["modules"] = upload.send_modules(modules)
        if self.document:
            spec["manifest"]["document"] = to_json(self.document)
        key = {"request_key": request_key} if request_key else {}
        kind = "experiment" if self.is_experiment else "job"
        answer = api.change(f"Submit{kind.title()}", {"spec": spec, "payload": payload, **key})
        if trouble := answer.get("notify_trouble"):
            warn(trouble)
        made: Json = answer if self.is_experiment else answer["job"]
        if not made["spec"]:
            raise InvalidJob(f"this was submitted as {kind} {made['id']}, which has been removed")
        return made

    def _environment(self, api: Api, options: str) -> dict[str, str]:
        variables = {
            name: value
            for name, value in os.environ.items()
            if not re.search("[\ud800-\udfff]", name + value)
        }
        # It names a window of this kernel's.
        if variables.get("MPLBACKEND", "").startswith("module://"):
            del variables["MPLBACKEND"]
        # A kernel's own Python is often not on its PATH.
        variables["PATH"] = os.pathsep.join(
            filter(None, [os.path.dirname(sys.executable), variables.get("PATH")])
        )
        words = set(re.findall(r"\w+", options + self.text.decode(errors="replace")))
        if not api.endpoint.is_outside or re.search(
            r"export\W+all", options + self.text.decode(errors="replace"), re.I
        ):
            return variables
        # The rest does not go along, and so need not leave this machine.
        return {name: value for name, value in variables.items() if name in words | {"HOME"}}
