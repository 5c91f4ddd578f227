"""Checks that a released program comes to each preloaded import with the variables that the import had."""

from __future__ import annotations

import builtins
import os
import sys

from .launch import changed, changes, set_environment
from .profile import is_package_path, origin_of, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import ModuleType
    from typing import Any

    from .launch import Changes, Launch
    from .preloader import Preloaded

    Scope = Mapping[str, Any] | None
    Names = Sequence[str] | None

_BOOTSTRAP: Any = sys.modules["_frozen_importlib"]


class Follower:
    def __init__(self, launch: Launch, preloaded: list[Preloaded]) -> None:
        self._launch = launch
        self._pid = os.getpid()
        # Those that the program has not come to yet, and by a module's name the one that has loaded it. The
        # program may have imported parts of the standard library before.
        self._ahead = list(preloaded)
        self._loaders = {
            name: each
            for each in preloaded
            for name in each.modules
            if name == each.entry["name"] or is_package_path(origin_of(sys.modules.get(name)))
        }
        self._import = builtins.__import__
        self._import_module = _BOOTSTRAP._gcd_import
        # A program may reach a module as an attribute of its package, unseen. So what an import sets
        # is set from the start, unless the program has a say in it.
        own = {name for each in preloaded for name in each.entry["changes"]}
        self._set_early: Changes = {
            name: value
            for each in preloaded
            for name, value in each.changes.items()
            if name not in own and name not in launch.variables
        }

    def install(self) -> None:
        if not self._ahead:
            return
        os.environ.update(changed({}, self._set_early))
        builtins.__import__ = self._on_import
        _BOOTSTRAP._gcd_import = self._on_import_module

    def _on_import(
        self, name: str, globals: Scope = None, locals: Scope = None, fromlist: Names = (), level: int = 0
    ) -> ModuleType:
        if self._ahead:
            whole = self._resolve(name, (globals or {}).get("__package__"), level)
            self._reach([whole, *(f"{whole}.{part}" for part in fromlist or ())])
        return self._import(name, globals, locals, fromlist, level)

    def _on_import_module(self, name: str, package: str | None = None, level: int = 0) -> object:
        if self._ahead:
            self._reach([self._resolve(name, package, level)])
        return self._import_module(name, package, level)

    @staticmethod
    def _resolve(name: str, package: str | None, level: int) -> str:
        return name if level == 0 else f"{(package or '').rsplit('.', level - 1)[0]}.{name}".rstrip(".")

    def _reach(self, names: list[str]) -> None:
        for name in names:
            if name in self._loaders:
                self._pass_up_to(self._loaders[name])
        if not self._ahead and builtins.__import__ == self._on_import:
            builtins.__import__ = self._import
            _BOOTSTRAP._gcd_import = self._import_module

    def _pass_up_to(self, last: Preloaded) -> None:
        while last in self._ahead:
            each = self._ahead.pop(0)
            for name, value in changes(each.variables, dict(os.environ)).items():
                is_early = name in self._set_early and value == self._set_early[name]
                if each.depends_on(name) and not is_early and os.getpid() == self._pid:
                    sys.stdout.flush()
                    store(f"{self._launch.profile}.barred", (each.entry["name"],))
                    self._launch.start_cold(
                        f"the program has set {name} differently before it imports {each.entry['name']}"
                    )
            set_environment(changed(dict(os.environ), each.changes))
            each.set_loggers()
