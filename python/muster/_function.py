"""Packs a function with its arguments and the modules of its user's own that it uses."""

from __future__ import annotations

import ast
import contextlib
import dis
import importlib.util
import inspect
import io
import json
import linecache
import marshal
import site
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from muster import _runner, _snapshot
from muster._trees import DIRECTORY, FILE, LINK, Entry
from muster.errors import InvalidJob

COMMAND = ["python3", "-m", _runner.MODULE]
UNDER_TORCHRUN = ["python3", "-m", "torch.distributed.run", "-m", _runner.MODULE]
# They travel although they are installed.
COMPANIONS = {"cloudpickle", "muster"}


@dataclass
class Call:
    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # Whether the value is wanted.
    returns: bool = True

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>_") or "function"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imports(code: CodeType) -> set[str]:
    return {step.argval for step in _instructions(code) if step.opname == "IMPORT_NAME"}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that it meets, and the files of the code that it copies."""

    def __init__(self, file: io.BytesIO, modules: set[str], files: set[str]) -> None:
        super().__init__(file, _runner.PROTOCOL)
        self._modules = modules
        self._files = files

    def reducer_override(self, value: object) -> object:
        # cloudpickle would drop the file's name, which a traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self._modules.add(value.__name__)
        else:
            self._modules.add(
                str((value if isinstance(value, (type, FunctionType)) else type(value)).__module__)
            )
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self._modules |= _imports(value.__code__)
            self._files.add(value.__code__.co_filename)
        return reduced


def _is_installed(path: Path) -> bool:
    roots = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages()]
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, roots))


def _as_file(entry: Entry, path: Path) -> Entry:
    """What a link leads to may be out of the nodes' sight."""
    return (
        (_snapshot.describe(path.resolve(), entry.path) or entry)
        if entry.kind == LINK and path.is_file()
        else entry
    )


def _files_of(module: str) -> list[Entry]:
    """Those of a top-level module or package, unless it is installed."""
    try:
        spec = importlib.util.find_spec(module) if module not in ("", "__main__") else None
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    entries = []
    for location in map(
        Path, spec.submodule_search_locations or ([spec.origin or ""] if spec.has_location else [])
    ):
        if not location.exists() or (_is_installed(location) and module not in COMPANIONS):
            continue
        if location.is_file():
            return [_as_file(Entry(location.name, LINK), location)]
        listed = _snapshot.list_all(location) if module in COMPANIONS else _snapshot.list_project(location)
        # Without __init__.py it may be any directory, such as one of data. What is ignored may still be code.
        listed = [entry for entry in listed if spec.has_location and not entry.path.endswith(".py")]
        sources = [
            _snapshot.describe(path, str(path.relative_to(location))) for path in location.rglob("*.py")
        ]
        for entry in filter(None, listed + sources):
            if entry.kind != DIRECTORY and "__pycache__" not in entry.path:
                entries.append(_as_file(entry, location / entry.path))
                entries[-1].path = f"{module}/{entry.path}"
    # One with compiled parts was built for its place.
    return [] if any(entry.path.endswith(".so") for entry in entries) else entries


def _gather(modules: set[str]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    seen: set[str] = set()
    while wanted := {name.partition(".")[0] for name in modules} - seen:
        seen |= wanted
        for entry in (entry for name in wanted for entry in _files_of(name)):
            entries.setdefault(entry.path, entry)
            if entry.path.endswith(".py") and isinstance(entry.source, Path):
                with contextlib.suppress(SyntaxError, ValueError):
                    modules = modules | _imports(compile(entry.source.read_bytes(), entry.path, "exec"))
    return list(entries.values())


def _portable_source(function: object) -> str:
    """Its text, at its own line numbers, if that is all it needs. Another version of Python can run that."""
    if not isinstance(function, FunctionType) or function.__closure__ or function.__name__ == "<lambda>":
        return ""
    try:
        lines, first = inspect.getsourcelines(function.__code__)
        text = textwrap.dedent("".join(lines))
        definition = ast.parse(text).body[0]
    except (OSError, SyntaxError):
        return ""
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list:
        return ""
    used = {
        step.argval
        for step in _instructions(function.__code__)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    heading = [definition.args, *filter(None, [definition.returns])]
    used |= {node.id for part in heading for node in ast.walk(part) if isinstance(node, ast.Name)}
    outside = (used & set(function.__globals__)) - {function.__name__, "__name__"}
    return "" if outside else "\n" * (first - 1) + text


def pack(call: Call) -> list[Entry]:
    modules, files = {"cloudpickle"}, set[str]()

    def dump(value: object, what: str) -> bytes:
        buffer = io.BytesIO()
        try:
            _Pickler(buffer, modules, files).dump(value)
        except Exception as error:
            hint = "open files, locks and connections cannot travel; make them inside the function"
            raise InvalidJob(f"{what} cannot be sent: {error}", hint) from error
        return buffer.getvalue()

    try:
        inspect.signature(call.function, follow_wrapped=False).bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise InvalidJob(f"{call.name}: {error}", "its arguments go in args=[...] and kwargs={...}") from None
    except ValueError:
        # Some builtins have no signature.
        pass
    function = dump(call.function, f"{call.name}, or something that it uses,")
    arguments = dump((tuple(call.args), dict(call.kwargs)), f"an argument of {call.name}")
    source = "" if b"cloudpickle" in arguments else _portable_source(call.function)
    description = {
        "python": _runner.python_version(),
        "name": call.function.__name__ if source else call.name,
        "returns": call.returns,
        "source": source,
        "file": call.function.__code__.co_filename if source else "",
        "lines": {name: lines for name in sorted(files) if (lines := linecache.getlines(name))},
    }
    own = {
        f"{_runner.MODULE}.py": Path(_runner.__file__).read_bytes(),
        "_muster_call.json": json.dumps(description).encode(),
        "_muster_function.pickle": function,
        "_muster_arguments.pickle": arguments,
    }
    # A script's `__main__` has no name to be found by.
    modules -= {name for name in modules if sys.modules.get(name) is sys.modules["__main__"]}
    return [Entry(name, FILE, size=len(data), source=data) for name, data in own.items()] + _gather(modules)
