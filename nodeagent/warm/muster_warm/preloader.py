"""Imports modules in a waiter, and notes what each import depends on. The job is running meanwhile."""

from __future__ import annotations

import _weakref
import fcntl
import gc
import os
import sys

from . import profile
from .launch import changed, changes, is_of_gang, set_environment
from .loggers import Loggers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

    from .launch import Changes, Launch

_ENVIRON: Any = type(os.environ)
# PyTorch's ways to reach a GPU.
_CUDA_CALLS = ("_cuda_init", "_cuda_getDeviceCount")


class Preloaded:
    """An import that has been done ahead."""

    def __init__(self, entry: profile.Entry, variables: dict[str, str]) -> None:
        self.entry = entry
        # The variables as they were before it, and what it has done to them.
        self.variables = variables
        self.changes: Changes = {}
        self.reads: set[str] = set()
        # It has gone through all variables, or has loaded machine code, which may read any.
        self.may_read_all = False
        self.modules: set[str] = set()
        self.set_loggers: Callable[[], None] = lambda: None

    def depends_on(self, name: str) -> bool:
        return name in self.reads or (self.may_read_all and not is_of_gang(name))


class _Value(str):
    """A variable's value that can be referred to weakly."""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _names_in(directory: str) -> set[str]:
    try:
        return set(os.listdir(directory)) - {"__pycache__"}
    except OSError:
        return set()


class Preloader:
    def __init__(self, launch: Launch, give_up: Callable[[int, str], NoReturn]) -> None:
        """`give_up` is told how many imports are harmless, and why the next one is not."""
        self.done: list[Preloaded] = []
        self._launch = launch
        self._give_up = give_up
        self._current: Preloaded | None = None
        self._expected = dict(launch.variables)
        self._early_changes: Changes = {}
        self._stamps: dict[str, tuple[int, int] | None] = {}
        places = (*sys.path, getattr(sys.modules.get("site"), "USER_SITE", None) or "")
        self._installed = {
            place: _names_in(place) for place in places if profile.is_package_path(place + "/")
        }
        self._temporary_dir = os.environ.get("TMPDIR", "/tmp")
        self._cache_dir = os.environ.get("MUSTER_CACHE_DIR", "/tmp")
        self._made: set[str] = set()
        self._locks: list[int] = []
        self._has_audit_hook = False

    def preload(self, entry: profile.Entry) -> None:
        own_changes = self._launch.local_changes(entry["changes"])
        set_environment(changed(self._expected, own_changes))
        current = Preloaded(entry, dict(os.environ))
        modules, connections = set(sys.modules), profile.connections()
        settings, loggers = profile.settings(), Loggers()
        self._import(current)
        current.changes = changes(current.variables, dict(os.environ))
        current.modules = set(sys.modules) - modules - {"__mp_main__"}
        self._expected = changed(self._expected, current.changes)
        for origin in filter(None, (profile.origin_of(sys.modules.get(name)) for name in current.modules)):
            self._stamps[origin] = _stamp(origin)
            current.may_read_all |= origin.endswith(".so") and profile.is_package_path(origin)
        if profile.origin_of(sys.modules.get(entry["name"])) != self._launch.local(entry["origin"]):
            self._stop(entry, "the program finds it in another place")
        if profile.connections() - connections:
            self._stop(entry, "it opens a socket or a GPU")
        for setting in (profile.settings() - settings) & set(entry["settings"]):
            self._stop(entry, f"it sets up {setting}, which the program does before")
        current.set_loggers = loggers.changes()
        if not entry["is_late"] and current.may_read_all:
            self._early_changes = own_changes
        for name in {*own_changes, *self._early_changes} if entry["is_late"] else ():
            if current.depends_on(name) and own_changes.get(name, "") != self._early_changes.get(name, ""):
                self._stop(entry, f"it may read {name}, which the program sets after it has joined its gang")
        self._lock_temporary_files()
        self.done.append(current)

    def changed_file(self) -> str:
        """A file that an import has read, and that is not the same any more. Empty if there is none."""
        return next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), "")

    def has_other_packages(self) -> bool:
        """Whether a package has come or gone since the process began. It may hide an imported module."""
        return any(_names_in(place) != names for place, names in self._installed.items())

    def finish(self) -> None:
        for lock in self._locks:
            os.close(lock)

    def _stop(self, entry: profile.Entry, why: str) -> NoReturn:
        self._current = None
        self._give_up(len(self.done), f"{entry['name']} cannot be imported ahead: {why}")

    def _import(self, current: Preloaded) -> None:
        if not self._has_audit_hook:
            self._has_audit_hook = True
            sys.addaudithook(self._audit)
        core = sys.modules.get("torch._C")
        cuda_calls = {name: getattr(core, name) for name in _CUDA_CALLS if hasattr(core, name)}
        # Where no driver is loaded, they reach nothing.
        for name in cuda_calls if os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd") else ():
            setattr(core, name, lambda: self._stop(current.entry, "it uses a GPU"))
        kept = _watch_variables(current)
        self._current = current
        try:
            __import__(current.entry["name"])
        except BaseException as error:
            self._stop(current.entry, f"it raises {type(error).__name__}")
        self._current = None
        current.reads |= kept()
        for name, call in cuda_calls.items():
            setattr(core, name, call)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        current = self._current
        if current is None:
            return
        if event == "exec":
            path = getattr(arguments[0], "co_filename", "")
            if path.startswith("/") and not profile.is_installed(path):
                self._stop(current.entry, f"it imports {path}")
        elif event == "socket.connect" or (event == "socket.bind" and arguments[1][1:2] != (0,)):
            self._stop(current.entry, "it opens a socket")
        elif event in ("open", "os.mkdir") and isinstance(arguments[0], (str, bytes, os.PathLike)):
            writes = event == "os.mkdir" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            self._note_file(current.entry, os.path.abspath(os.fsdecode(arguments[0])), writes)

    def _note_file(self, entry: profile.Entry, path: str, writes: bool) -> None:
        if path.startswith(self._temporary_dir + "/") and not self._is_jobs_own(path):
            if writes:
                self._made.add(path[len(self._temporary_dir) + 1 :].partition("/")[0])
        elif profile.is_installed(path) or path.startswith(("/dev/", "/proc/", "/sys/", self._cache_dir)):
            return
        elif not writes:
            self._stamps.setdefault(path, _stamp(path))
        # Libraries keep their caches in hidden directories.
        elif "/." not in path and (self._is_jobs_own(path) or not path.startswith("/tmp/")):
            self._stop(entry, f"it writes {path}")

    def _is_jobs_own(self, path: str) -> bool:
        return self._launch.directory != "/" and path.startswith(self._launch.directory + "/")

    def _lock_temporary_files(self) -> None:
        """Between attempts, all in TMPDIR that is not locked is deleted."""
        for name in self._made:
            try:
                self._locks.append(os.open(f"{self._temporary_dir}/{name}", os.O_RDONLY | os.O_NONBLOCK))
                fcntl.flock(self._locks[-1], fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                continue
        self._made.clear()


def _watch_variables(current: Preloaded) -> Callable[[], set[str]]:
    """Notes the variables that are read by name, until the result is called.

    Many libraries go through all variables in search of their own. The result returns the names of those
    whose values are still held after such a search.
    """
    get, iterate = _ENVIRON.__getitem__, _ENVIRON.__iter__
    listed: dict[int, object] = {}
    values: list[tuple[str, Callable[[], object]]] = []

    def watched_iterate(environ: object) -> Iterator[object]:
        current.may_read_all = True
        for key in iterate(environ):
            listed[id(key)] = key
            yield key

    def watched_get(environ: object, key: str | bytes) -> object:
        if id(key) not in listed or not isinstance(key, str):
            current.reads.add(os.fsdecode(key))
        elif is_of_gang(key):
            value = _Value(get(environ, key))
            values.append((key, _weakref.ref(value)))
            return value
        return get(environ, key)

    def stop() -> set[str]:
        _ENVIRON.__getitem__, _ENVIRON.__iter__ = get, iterate
        if any(value() is not None for _, value in values):
            gc.collect()
        return {name for name, value in values if value() is not None}

    _ENVIRON.__getitem__, _ENVIRON.__iter__ = watched_get, watched_iterate
    return stop
