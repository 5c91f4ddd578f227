"""How this process was started, and how to start it again."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

    # By name: a variable's new value, or None if it is unset.
    Changes = dict[str, str | None]

HOOK_DIR = os.path.dirname(os.path.dirname(__file__))
# The path of the process's profile.
PROFILE = "MUSTER_WARM"
# Set in a waiter, to the descriptor of its socket.
WAITING = "MUSTER_WAITING"

# These say where a process stands in its gang. Libraries written in C read them only once it joins the gang.
_GANG_PREFIXES = ("MUSTER_", "PET_", "TORCHELASTIC_", "MASTER_", "DMLC_", "COORDINATOR_")
_GANG_SUFFIXES = ("RANK", "WORLD_SIZE")
_GANG_NAMES = ("TF_CONFIG", "CLUSTER_SPEC", "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")


def is_of_gang(name: str) -> bool:
    return name.startswith(_GANG_PREFIXES) or name.endswith(_GANG_SUFFIXES) or name in _GANG_NAMES


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    return {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}


def changed(variables: Mapping[str, str], by: Changes) -> dict[str, str]:
    return {name: value for name, value in {**variables, **by}.items() if value is not None}


def set_environment(variables: Mapping[str, str]) -> None:
    for name, value in changes(dict(os.environ), variables).items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value


def with_hook(variables: Mapping[str, str], profile: str) -> dict[str, str]:
    path = ":".join(filter(None, [HOOK_DIR, variables.get("PYTHONPATH")]))
    return {**variables, "PYTHONPATH": path, PROFILE: profile}


def say(text: str) -> None:
    os.write(2, os.fsencode(f"muster: {text}\n"))


class Launch:
    def __init__(self) -> None:
        with open("/proc/self/cmdline", "rb") as file:
            self.command = os.fsdecode(file.read()).split("\0")[:-1]
        self.directory = os.getcwd()
        self.profile = os.environ.get(PROFILE, "")
        # Those that the program would have without --warm.
        self.variables: dict[str, str] = {}
        self._replica_dir = os.environ.get("MUSTER_REPLICA_DIR", HOOK_DIR)

    def hide_hook(self) -> None:
        os.environ.pop(PROFILE, None)
        rest = [path for path in os.environ.pop("PYTHONPATH", HOOK_DIR).split(":") if path != HOOK_DIR]
        if rest:
            os.environ["PYTHONPATH"] = ":".join(rest)

    def portable(self, text: str) -> str:
        """For a profile, which may go to a replica with another directory."""
        return text.replace(self._replica_dir, "$MUSTER_REPLICA_DIR")

    def local(self, text: str) -> str:
        return text.replace("$MUSTER_REPLICA_DIR", self._replica_dir)

    def portable_changes(self, by: Changes) -> Changes:
        return {name: value and self.portable(value) for name, value in by.items()}

    def local_changes(self, by: Changes) -> Changes:
        return {name: value and self.local(value) for name, value in by.items()}

    def start_again(self, more: Mapping[str, str]) -> NoReturn:
        """Replaces this process with a new interpreter."""
        os.chdir(self.directory)
        os.execve(sys.executable, self.command, with_hook({**self.variables, **more}, self.profile))

    def start_cold(self, reason: str) -> NoReturn:
        say(f"cold start, as {reason}")
        self.start_again({})
