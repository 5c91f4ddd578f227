"""Packs a function with its arguments and the modules of its user's own that it uses."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import importlib.util
import inspect
import io
import json
import linecache
import marshal
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from muster import _runner, _snapshot
from muster._trees import DIRECTORY, FILE, LINK, Entry
from muster.errors import InvalidJob

MODULE = "_muster_function"
STARTER = b"import _muster_runner\n\n_muster_runner.start(globals())\n"
COMMAND = ["python3", "-m", MODULE]
UNDER_TORCHRUN = ["python3", "-m", "torch.distributed.run", "-m", MODULE]
# They travel although they are installed.
COMPANIONS = {"cloudpickle", "muster"}


@dataclass
class Call:
    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    # Whether the value is wanted.
    returns: bool = True
    # In a trial: the arguments whose values follow the command, and how to read each. They are in `kwargs`,
    # or else in the dict that is the first of `args`. There a "label" has a dict of what each stands for.
    searched: Mapping[str, str] = field(default_factory=dict)
    # The metric that a number is, if the function returns one.
    objective: str = ""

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


@dataclass
class _Findings:
    modules: set[str] = field(default_factory=lambda: {"cloudpickle"})
    # Of the code that is copied.
    files: set[str] = field(default_factory=set)
    # What is copied, and has a name in __main__.
    names: dict[str, object] = field(default_factory=dict)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, findings: _Findings) -> None:
        super().__init__(file, _runner.PROTOCOL)
        self._findings = findings

    def reducer_override(self, value: Any) -> object:  # noqa: ANN401
        # cloudpickle would drop the file's name, which a traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        is_cache = isinstance(value, functools._lru_cache_wrapper)
        is_named = is_cache or isinstance(value, (type, FunctionType))
        module = (
            value.__name__
            if isinstance(value, ModuleType)
            else str((value if is_named else type(value)).__module__)
        )
        self._findings.modules.add(module)
        name = getattr(value, "__name__", "") if is_named and module == "__main__" else ""
        if name and vars(sys.modules["__main__"]).get(name) is value:
            self._findings.names[name] = value
        if is_cache and (module == "__main__" or "<locals>" in value.__qualname__):
            return lambda function, options: functools.lru_cache(**options)(function), (
                value.__wrapped__,
                value.cache_parameters(),
            )
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self._findings.modules |= _imports(value.__code__)
            self._findings.files.add(value.__code__.co_filename)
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
        # To take its indentation away would change its strings.
        text = "\n" * (first - 2) + "if True:\n" if lines[0][0].isspace() else "\n" * (first - 1)
        text += "".join(lines)
        definition = ast.parse(text).body[0]
        definition = definition.body[0] if isinstance(definition, ast.If) else definition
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
    outside = {name for name in used & set(function.__globals__) if not name.startswith("__")}
    return "" if outside - {function.__name__} else text


def _check(call: Call) -> None:
    if inspect.isgeneratorfunction(call.function) or inspect.isasyncgenfunction(call.function):
        raise InvalidJob(f"{call.name} is a generator, so calling it runs nothing", "return a list instead")
    try:
        inspect.signature(call.function, follow_wrapped=False).bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise InvalidJob(f"{call.name}: {error}", "its arguments go in args=[...] and kwargs={...}") from None
    except ValueError:
        # Some builtins have no signature.
        pass


def _origin(entry: Entry) -> str:
    """The directory that it was imported from; below the working directory, as a relative path."""
    place = Path(str(entry.source)).parents[entry.path.count("/")]
    return os.path.relpath(place) if place.is_relative_to(Path.cwd()) else str(place)


def pack(call: Call) -> list[Entry]:
    findings = _Findings()

    def dump(value: object, what: str) -> bytes:
        buffer = io.BytesIO()
        try:
            _Pickler(buffer, findings).dump(value)
        except Exception as error:
            hint = "open files, locks, connections and IPython's ! and % cannot travel"
            raise InvalidJob(f"{what} cannot be sent: {error}", hint) from error
        return buffer.getvalue()

    _check(call)
    given = (tuple(call.args), dict(call.kwargs))
    dump(call.function, f"{call.name}, or something that it uses,")
    arguments = dump(given, f"an argument of {call.name}")
    are_plain = b"cloudpickle" not in arguments
    # In one pickle, what several of them use stays one object.
    function = dump((call.function, None if are_plain else given, dict(findings.names)), call.name)
    source = _portable_source(call.function) if are_plain else ""
    # A script's `__main__` has no name to be found by.
    modules = _gather(
        {name for name in findings.modules if sys.modules.get(name) is not sys.modules["__main__"]}
    )
    description = {
        "python": _runner.python_version(),
        "name": call.function.__name__ if source else call.name,
        "returns": call.returns,
        "searched": call.searched,
        "objective": call.objective,
        "source": source,
        "file": call.function.__code__.co_filename if source else "",
        "lines": {name: lines for name in sorted(findings.files) if (lines := linecache.getlines(name))},
        "origins": {
            entry.path.partition("/")[0]: _origin(entry)
            for entry in modules
            if entry.path.endswith(".py") and len(Path(str(entry.source)).parents) > entry.path.count("/")
        },
    }
    own = {
        f"{MODULE}.py": STARTER,
        "_muster_runner.py": Path(_runner.__file__).read_bytes(),
        "_muster_call.json": json.dumps(description).encode(),
        "_muster_function.pickle": function,
        "_muster_arguments.pickle": arguments if are_plain else b"",
    }
    return [Entry(name, FILE, size=len(data), source=data) for name, data in own.items()] + modules
