"""Notices that a program has replaced something in a module, which a later import might pick up."""

from __future__ import annotations

import sys

from . import profile

_CODE = (type(lambda: None), type(len), type(sys), type)
_SETTINGS = (bool, int, float, str, tuple, type(None))
# Programs put their hooks there, which libraries look up at each use.
_HOOK_HOLDERS = ("builtins", "sys", "warnings", "threading", "importlib._bootstrap", "_frozen_importlib")
# These fill in public variables of their own when CUDA starts.
_CUDA_HOLDERS = ("torch.cuda", "jax_plugins.")


class Patches:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        # By name: an installed module, its namespace, and the code and public settings that were in it.
        self._known: dict[str, tuple[object, dict[str, object], dict[str, object]]] = {}

    def learn(self, names: set[str]) -> None:
        """Takes these modules for unpatched as they are now."""
        self._seen |= names
        for name in names:
            if name in _HOOK_HOLDERS or (name in self._known and not self._is_patched(name)):
                continue
            self._known.pop(name, None)
            module = sys.modules.get(name)
            if name in sys.builtin_module_names or profile.is_installed(_file_of(module)):
                scope = object.__getattribute__(module, "__dict__")
                # The standard library has public variables that it fills in as it goes.
                has_settings = profile.is_package_path(_file_of(module)) and not name.startswith(
                    _CUDA_HOLDERS
                )
                code = {
                    key: value
                    for key, value in list(scope.items())
                    if issubclass(type(value), _CODE)
                    or (has_settings and type(value) in _SETTINGS and key[:1] != "_")
                }
                self._known[name] = (module, scope, code)

    def find(self) -> str:
        """The name of a module that has been patched or put in since `learn`. Empty if none has."""
        for name in set(sys.modules) - self._seen:
            # runpy enters the script that it runs under a name that nothing can import.
            if name.partition(".")[0].isidentifier() and not _is_own_module(name):
                return name
        return next((name for name in self._known if self._is_patched(name)), "")

    def _is_patched(self, name: str) -> bool:
        module, scope, code = self._known[name]
        try:
            return sys.modules.get(name) is not module or not code.items() <= scope.items()
        except Exception:
            return True


def _file_of(module: object) -> str:
    """Unlike origin_of, it knows the modules that are frozen into Python."""
    try:
        return str(object.__getattribute__(module, "__dict__").get("__file__") or "")
    except AttributeError:
        return ""


def _is_own_module(name: str) -> bool:
    """Whether it has been imported under this name, and is no stand-in or alias."""
    try:
        return bool(object.__getattribute__(sys.modules[name], "__dict__")["__spec__"].name == name)
    except (AttributeError, KeyError):
        return False
