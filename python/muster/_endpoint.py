"""Finds the cluster, in the order of the `muster` command."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from muster.errors import MusterError

DEFAULT_PORT = 7460
MAX_SCHEDULERS = 8
HOST_SOCKETS = ["/run/muster/scheduler.sock", "/run/muster/agent.sock"]


@dataclass(frozen=True)
class Endpoint:
    socket: str = ""
    # Each as HOST:PORT.
    addresses: tuple[str, ...] = ()
    token: str = field(default="", repr=False)
    # Of a cluster that `muster up` started.
    local_dir: str = ""
    # This machine is none of the cluster's.
    is_outside: bool = False
    # In a job: a file in which the node names the scheduler, once that has moved or another leads.
    address_file: str = ""

    def __str__(self) -> str:
        return self.local_dir or self.socket or ",".join(self.addresses)

    @property
    def authority(self) -> str:
        """The start of the SHA-256 of the cluster's root certificate."""
        return self.token.split("_")[1]


def local_endpoint(directory: str | Path) -> Endpoint:
    path = os.path.abspath(directory)
    return Endpoint(socket=f"{path}/scheduler.sock", local_dir=path)


def parse_addresses(text: str) -> tuple[str, ...]:
    """HOST[:PORT], or a list of those with commas."""
    addresses = []
    for address in text.split(","):
        found = re.fullmatch(r"(?:https://)?(\[[^]]+]|[^:/\s]+)(?::(\d{1,5}))?/?", address.strip())
        if not found or int(found[2] or 1) > 65535:
            raise MusterError(f"{address!r} is not an address", "write HOST or HOST:PORT", "INVALID")
        addresses.append(f"{found[1]}:{int(found[2] or DEFAULT_PORT)}")
    if len(addresses) > MAX_SCHEDULERS:
        raise MusterError(f"a list has at most {MAX_SCHEDULERS} schedulers", code="INVALID")
    return tuple(addresses)


def remote_endpoint(address: str, token: str, is_outside: bool = True) -> Endpoint:
    if address.startswith("/"):
        return Endpoint(socket=address)
    addresses = parse_addresses(address)
    if not re.fullmatch(r"mst_[0-9a-f]{32}_[0-9a-f]{32}(_\d+)?", token.strip()):
        problem = "this is not a Muster token" if token else f"there is no token for {address}"
        hint = "set MUSTER_TOKEN to the whole line that `muster admin token create` prints"
        raise MusterError(problem, hint, "INVALID")
    return Endpoint("", addresses, token.strip(), "", is_outside)


def xdg_dir(variable: str, below_home: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if value.startswith("/") else Path.home() / below_home


def _contexts_path() -> Path:
    return xdg_dir("XDG_CONFIG_HOME", ".config") / "muster" / "context.yaml"


def _read_contexts() -> dict[str, Any]:
    path = _contexts_path()
    if not os.path.exists(path):
        return {}
    # A node has no need of it.
    import yaml

    try:
        return dict(yaml.load(path.read_bytes(), yaml.BaseLoader) or {})
    except (yaml.YAMLError, OSError, TypeError, ValueError) as error:
        raise MusterError(f"cannot read {path}: {error}", "delete it, and run `muster login` again") from None


def save_context(name: str, endpoint: Endpoint) -> None:
    """Makes it the current one, for the SDK and the `muster` command alike."""
    import yaml

    contexts = _read_contexts()
    login = {"address": ",".join(endpoint.addresses), "token": endpoint.token}
    contexts.update(current=name, logins={**(contexts.get("logins") or {}), name: login})
    path = _contexts_path()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # Only its owner can read a temporary file.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        yaml.safe_dump(contexts, file)
    os.replace(file.name, path)


def find_endpoint() -> Endpoint:
    variables = os.environ
    if variables.get("MUSTER_ADDR"):
        return remote_endpoint(variables["MUSTER_ADDR"], variables.get("MUSTER_TOKEN", ""))
    job_token = variables.get("MUSTER_JOB_TOKEN")
    if variables.get("MUSTER_DIR"):
        named = local_endpoint(variables["MUSTER_DIR"])
        # A job may have inherited it on a host that does not have that directory.
        if not job_token or os.path.exists(named.socket):
            return named
    if job_token:
        endpoint = remote_endpoint(variables.get("MUSTER_JOB_SCHEDULER", ""), job_token, is_outside=False)
        replica = variables.get("MUSTER_REPLICA_DIR")
        return replace(endpoint, address_file=f"{replica}/scheduler") if replica else endpoint
    contexts = _read_contexts()
    current = contexts.get("current", "local")
    if login := (contexts.get("logins") or {}).get(current):
        return remote_endpoint(login.get("address", ""), login.get("token", ""))
    last = contexts.get("dir", "")
    local = local_endpoint(
        last if os.path.isdir(last) else xdg_dir("XDG_STATE_HOME", ".local/state") / "muster" / "local"
    )
    hosts = [Endpoint(socket=path) for path in HOST_SOCKETS]
    candidates = [*hosts, local] if current == "host" else [local, *hosts]
    return next((each for each in candidates if os.path.exists(each.socket)), local)
