"""Records the installed modules that the program imports, as long as a waiter could do those imports."""

from __future__ import annotations

import _thread
import os
import sys

from . import profile
from .launch import changed, changes
from .patches import Patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .launch import Launch
    from .preloader import Preloaded
    from .workers import Workers

# Python calls its function _find_and_load for every module that has not been loaded.
_BOOTSTRAP: Any = sys.modules["_frozen_importlib"]
_MOST_ENTRIES = 1000


def _location(name: str) -> str:
    """A path in the top package of the module."""
    top = name.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    for finder in sys.meta_path:
        if spec is None and hasattr(finder, "find_spec"):
            spec = finder.find_spec(top, None)
    return "" if spec is None else str(spec.origin or next(iter(spec.submodule_search_locations or []), ""))


def _random_states() -> dict[str, object]:
    states: dict[str, object] = {}
    if hasattr(sys.modules.get("random"), "getstate"):
        states["random"] = sys.modules["random"].getstate()
    if hasattr(sys.modules.get("numpy.random"), "get_state"):
        state = sys.modules["numpy.random"].get_state()
        states["numpy"] = [part.tobytes() if hasattr(part, "tobytes") else part for part in state]
    if hasattr(sys.modules.get("torch"), "get_rng_state"):
        states["torch"] = sys.modules["torch"].get_rng_state().tolist()
    return states


def _has_other_torch_defaults() -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "empty"):
        return False
    tensor = torch.empty(0)
    return bool(tensor.dtype != torch.float32 or tensor.device.type != "cpu")


def _count_stream_holders() -> int:
    """The references to sys.stdout and sys.stderr, where those are not Python's own."""
    streams = [(sys.stdout, sys.__stdout__), (sys.stderr, sys.__stderr__)]
    return sum(sys.getrefcount(stream) for stream, own in streams if stream is not own)


class Recorder:
    def __init__(
        self, launch: Launch, preloaded: list[Preloaded], workers: Workers, patches: Patches
    ) -> None:
        self._launch = launch
        self._entries = [each.entry for each in preloaded]
        self._workers = workers
        self._owner = (os.getpid(), _thread.get_ident())
        self._load = _BOOTSTRAP._find_and_load
        self._is_idle = True
        self._place = (os.path.realpath("/proc/self/cwd"), os.sched_getaffinity(0))
        self._barred = profile.load(f"{launch.profile}.barred", ())
        # What the variables would be if the program itself had set none.
        self._expected = dict(launch.variables)
        for each in preloaded:
            self._expected = changed(self._expected, each.changes)
        self._patches = patches
        self._last_states: dict[str, object] = {}
        # The generators of random numbers that the program has seeded or used.
        self._used: set[str] = set()

    def install(self) -> None:
        command = "".join(self._launch.portable(word) + "\0" for word in self._launch.command)
        profile.write(f"{self._launch.profile}.command", os.fsencode(command))
        with profile.Busy(self._launch.profile):
            profile.store(self._launch.profile, (self._entries, ""))
        self._workers.install()
        _BOOTSTRAP._find_and_load = self._find_and_load
        self._patches.learn(set(sys.modules))
        self._last_states = _random_states()

    def _find_and_load(self, name: str, importer: object) -> object:
        is_new = (
            self._is_idle and name not in sys.modules and (os.getpid(), _thread.get_ident()) == self._owner
        )
        location = _location(name) if is_new else ""
        if profile.is_package_path(location):
            module = self._record(name, importer)
        elif location in ("built-in", "frozen") or profile.is_installed(location):
            # A module of the standard library, which may add others under further names.
            before = set(sys.modules)
            module = self._load(name, importer)
            self._patches.learn(set(sys.modules) - before)
        else:
            module = self._load(name, importer)
        if name == "subprocess":
            self._workers.install()
        return module

    def _obstacle_before(self, name: str) -> str:
        """What the program has done that the import might pick up, and that a waiter would not have done."""
        if patched := self._patches.find():
            return f"the program has patched {patched} before"
        if _has_other_torch_defaults():
            return "the program has changed PyTorch's default type or device before"
        if (os.path.realpath("/proc/self/cwd"), os.sched_getaffinity(0)) != self._place:
            return "the program has changed its directory or its CPUs before"
        if (name,) == self._barred:
            return "the program sets a variable differently in each attempt"
        return f"{_MOST_ENTRIES} imports come before" if len(self._entries) == _MOST_ENTRIES else ""

    def _record(self, name: str, importer: object) -> object:
        self._is_idle = False
        obstacle = self._obstacle_before(name)
        variables, modules, states = dict(os.environ), set(sys.modules), _random_states()
        self._used |= {key for key in states if states[key] != self._last_states.get(key)}
        connections, settings, holders = profile.connections(), profile.settings(), _count_stream_holders()
        try:
            with profile.Busy(self._launch.profile):
                module = self._load(name, importer)
        except BaseException:
            self._patches.learn(set(sys.modules))
            self._is_idle = True
            raise
        finally:
            own_changes = changes(self._expected, variables)
            self._expected = changed(self._expected, changes(variables, dict(os.environ)))
        self._last_states = _random_states()
        if any(self._last_states.get(key) != states.get(key) for key in self._used):
            obstacle = "it draws random numbers"
        if profile.connections() - connections:
            obstacle = "it opens a socket or a GPU"
        if holders and _count_stream_holders() > holders:
            obstacle = "it keeps the sys.stdout or sys.stderr that the program has put in"
        # multiprocessing gives the program itself that second name.
        for each in set(sys.modules) - modules - {"__mp_main__"}:
            origin = profile.origin_of(sys.modules.get(each))
            if origin and not profile.is_installed(origin):
                obstacle = f"it imports {origin}"
        if obstacle:
            profile.store(
                self._launch.profile, (self._entries, f"{name} cannot be imported ahead: {obstacle}")
            )
            self._patches = Patches()
            return module
        self._entries.append(
            {
                "name": name,
                "origin": self._launch.portable(profile.origin_of(module)),
                "changes": self._launch.portable_changes(own_changes),
                "is_late": bool(connections),
                "settings": sorted(settings),
            }
        )
        profile.store(self._launch.profile, (self._entries, ""))
        self._patches.learn(set(sys.modules))
        self._is_idle = True
        return module
