"""Muster's jobs, as the objects and pods of Kubernetes that the clients expect."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from muster._api import Json
from muster._function import MODULE, Call
from muster._submission import Submission
from muster.client import Client
from muster.compat import constants
from muster.errors import MusterError, NotFound
from muster.job import FINAL, Job, replicas_of

PHASES = {
    "RUNNING": "Running",
    "SUCCEEDED": "Succeeded",
    "FAILED": "Failed",
    "LOST": "Failed",
    "ABANDONED": "Unknown",
}


def tell(text: str) -> None:
    """The real clients log at INFO, and see to it that this shows."""
    logging.basicConfig(format="%(message)s")
    logger = logging.getLogger("muster.compat")
    logger.setLevel(logger.level or logging.INFO)
    logger.info("%s", text)


def kind_of(info: Json) -> str:
    return str((info["spec"]["manifest"] or {}).get("kind", ""))


def document_of(info: Json) -> Json:
    """Empty for one that `muster submit` made."""
    return dict(json.loads(info["spec"]["manifest"]["document"] or "{}"))


@dataclass
class Pod:
    name: str
    replica: str
    role: str
    index: int
    phase: str
    node: str | None


def pods_of(info: Json) -> list[Pod]:
    pods = []
    for replica in replicas_of(info):
        stopped = "Succeeded" if info["state"] == "SUCCEEDED" else "Failed"
        phase = stopped if replica.state == "STOPPED" else PHASES.get(replica.state, "Pending")
        if info["state"] == "PENDING":
            phase = "Pending"
        pods.append(
            Pod(
                f"{info['name']}-{replica.name}",
                replica.name,
                replica.role,
                replica.index,
                phase,
                replica.node,
            )
        )
    return pods


def pip_options(packages: Sequence[str] | None, indexes: Sequence[str | None]) -> Json:
    """PyPI is pip's default anyway, and a site may have set another."""
    first, *others = [index for index in indexes if index] or [constants.DEFAULT_PIP_INDEX_URL]
    variables = {"PIP_INDEX_URL": first} if first != constants.DEFAULT_PIP_INDEX_URL else {}
    variables |= {"PIP_EXTRA_INDEX_URL": " ".join(others)} if others else {}
    return {"packages": list(packages), "env": variables} if packages else {}


class Jobs:
    """The caller's jobs of some kinds, by project and name."""

    def __init__(self, kinds: Collection[str]) -> None:
        self.client = Client()
        self.kinds = kinds

    def all(self, namespace: str | None, kind: str | None = None, name: str = "") -> list[Job]:
        request = {
            "all": True,
            "mine": True,
            "project": namespace or constants.DEFAULT_NAMESPACE,
            "name": name,
        }
        kinds = [kind] if kind else self.kinds
        infos = self.client._api.pages("ListJobs", "jobs", request)
        return [Job(self.client._api, info) for info in infos if kind_of(info) in kinds]

    def find(self, name: str | None, namespace: str | None, kind: str | None = None) -> Job:
        if not name:
            raise ValueError("the job's name must be set")
        found = self.all(namespace, kind, name)
        if not found:
            where = f"{namespace or constants.DEFAULT_NAMESPACE}/{name}"
            raise NotFound(
                f"there is no {kind or 'job'} {where}", "`muster queue --all` lists the jobs", "NOT_FOUND"
            )
        return max(found, key=lambda job: job._seen["number"])

    def create(
        self, document: Json, namespace: str | None, call: Call | None = None, options: Json | None = None
    ) -> Job:
        metadata = dict(document.get("metadata") or {})
        metadata["namespace"] = metadata.get("namespace") or namespace or constants.DEFAULT_NAMESPACE
        if not metadata.get("name") and metadata.get("generateName"):
            metadata["name"] = metadata["generateName"] + os.urandom(3).hex()
        if metadata.get("name") and self.all(metadata["namespace"], document.get("kind"), metadata["name"]):
            where = f"{metadata['namespace']}/{metadata['name']}"
            raise MusterError(
                f"{document.get('kind')} {where} already exists", "delete it, or use another name", "CONFLICT"
            )
        return self.submit({**document, "metadata": metadata}, call, options)

    def submit(self, document: Json, call: Call | None = None, options: Json | None = None) -> Job:
        if call is None and MODULE in str(document):
            raise MusterError(
                "a copy of a function's job lacks the function",
                "create it from the function again",
                "INVALID",
            )
        # Pods share no files, so programs download into ./data from all replicas at once.
        submission = Submission(options or {}, call=call, private=True, document=document)
        submission.take_mapping(document)
        return Job(self.client._api, submission.send(self.client._api))


def has_ended(info: Json) -> bool:
    return info["state"] in FINAL
