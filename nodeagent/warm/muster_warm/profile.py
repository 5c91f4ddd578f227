"""The files in which a process tells its successor what it has imported. They last no longer than the job.

PROFILE          The imports, in order, and why the list ends
PROFILE.command  The process's arguments, each followed by a NUL, for the supervisor
PROFILE.barred   An import before which the program has once set a variable differently
PROFILE.lock     Locked during an import, and touched after it
PROFILE.N.launch How torchrun has started its worker N, whose profile is PROFILE.N
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    from .launch import Changes

    class Entry(TypedDict):
        """An import of an installed module that no other installed module has asked for."""

        name: str
        origin: str
        # What the program had done to its variables by then.
        changes: Changes
        # The process had opened a socket or a GPU, so it could not start again without harm to its gang.
        is_late: bool
        # As `settings` has found them.
        settings: list[str]


# Waiters leave the CPUs to a process that has imported something within this many seconds.
_CALM = 3
_SIGNALS = (_signal.SIGTERM, _signal.SIGHUP, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def is_package_path(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_installed(path: str) -> bool:
    """Some libraries write a module to a temporary directory, and import that."""
    temporary = os.environ.get("TMPDIR", "/tmp") + "/tmp"
    return is_package_path(path) or path.startswith((_STANDARD_LIBRARY, temporary))


def origin_of(module: object) -> str:
    """The module's file. Empty if it has none. Runs none of the code of a module that loads lazily."""
    try:
        origin = object.__getattribute__(module, "__dict__")["__spec__"].origin
    except (AttributeError, KeyError):
        return ""
    return origin if isinstance(origin, str) and origin.startswith("/") else ""


def connections() -> set[str]:
    """The sockets and GPUs that the process has open."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        try:
            found.add(os.readlink(f"/proc/self/fd/{number}"))
        except OSError:
            continue
    return {each for each in found if each.startswith(("socket:", "/dev/nvidia", "/dev/kfd", "/dev/dri"))}


def settings() -> set[str]:
    """What has been set up of the things where it matters whether the program or a library comes first."""
    found = {f"a handler for signal {number}" for number in _SIGNALS if callable(_signal.getsignal(number))}
    if "logging" in sys.modules and sys.modules["logging"].root.handlers:
        found.add("logging")
    if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].get_start_method(allow_none=True):
        found.add("multiprocessing")
    return found


def write(path: str, content: bytes) -> None:
    """A full disk must not fail the program."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(f"{path}.new", "wb") as file:
            file.write(content)
        os.replace(f"{path}.new", path)
    except OSError:
        return


def store(path: str, value: tuple[Any, ...]) -> None:
    # Later versions of the format write equal values in different ways.
    write(path, marshal.dumps(value, 2))


def load(path: str, default: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        with open(path, "rb") as file:
            return tuple(marshal.loads(file.read()))
    except (OSError, EOFError, ValueError):
        return default


def open_lock(profile: str) -> int:
    return os.open(f"{profile}.lock", os.O_RDWR | os.O_CREAT, 0o600)


class Busy:
    """Keeps the process's waiter from importing, during a block and for a while after it."""

    def __init__(self, profile: str) -> None:
        self._profile = profile
        self._lock = -1

    def __enter__(self) -> None:
        try:
            self._lock = open_lock(self._profile)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return

    def __exit__(self, *_: object) -> None:
        if self._lock >= 0:
            os.utime(self._lock)
            # A child that was forked meanwhile would keep the lock.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            os.close(self._lock)


def is_calm(profile: str) -> bool:
    lock = open_lock(profile)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return abs(time.time() - os.fstat(lock).st_mtime) > _CALM
    except BlockingIOError:
        return False
    finally:
        os.close(lock)
