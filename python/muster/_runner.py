"""Calls a function on a node. It needs only the standard library."""

from __future__ import annotations

import atexit
import contextlib
import json
import linecache
import os
import pickle
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CoroutineType, ModuleType
from typing import Any

HERE = Path(__file__).parent
# In the job's outputs.
RESULTS = ".muster-function"
PROTOCOL = 4
EXIT_MISMATCH = 126
GLOO_PATIENCE_S = 5


def python_version() -> str:
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


def _dump(value: object, same_python: bool) -> bytes:
    if not same_python:
        return pickle.dumps(value, PROTOCOL)
    import cloudpickle

    return bytes(cloudpickle.dumps(value, PROTOCOL))


def _save(kind: str, data: bytes) -> None:
    directory = Path(os.environ["MUSTER_OUTPUT_DIR"], RESULTS)
    directory.mkdir(exist_ok=True)
    rank = f"{os.environ['MUSTER_RANK']}-{os.environ.get('LOCAL_RANK', 0)}"
    path = directory / f"{kind}-{os.environ['MUSTER_ATTEMPT']}-{rank}"
    draft = path.with_name(f"draft-{rank}-{os.getpid()}")
    draft.write_bytes(data)
    draft.replace(path)


def _fail(text: str, exception: bytes | None, status: int) -> int:
    print(text, file=sys.stderr, flush=True)
    _save(
        "error",
        pickle.dumps({"text": text, "exception": exception, "status": status, "time": time.time()}, PROTOCOL),
    )
    return status


def report(metrics: dict[str, float]) -> None:
    # The output may be in the middle of a line.
    text = "\n" + json.dumps(metrics, ensure_ascii=False) + "\n"
    if path := os.environ.get("MUSTER_METRICS_FILE"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)
    else:
        print(text, end="", flush=True)


def _report_value(value: Any, objective: str) -> None:  # noqa: ANN401
    numbers = {}
    for name, each in (value if isinstance(value, Mapping) else {objective: value}).items():
        # A tensor of several numbers has __float__ too.
        with contextlib.suppress(AttributeError, TypeError, ValueError, RuntimeError):
            numbers[str(name)] = each.__float__()
    if numbers:
        report(numbers)


def _fill_in(searched: dict[str, str], arguments: dict[str, Any]) -> None:
    """Takes a trial's values off the command line, where the function's own parser would find them."""
    for word in sys.argv[1:]:
        name, _, text = word.partition("=")
        kind = searched[name]
        arguments[name] = (
            arguments[name][text]
            if kind == "label"
            else {"float": float, "int": int, "text": str}[kind](text)
        )
    del sys.argv[1:]


def _keep_origins(origins: dict[str, str]) -> None:
    """A copy's __file__ names its original, where the node has that: it may read what lies beside."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            relative = os.path.relpath(self.path, HERE)
            original = os.path.join(origins.get(relative.split("/")[0], HERE), relative)
            module.__file__ = original if os.path.exists(original) else self.path
            super().exec_module(module)

    def find(path: str) -> FileFinder:
        if not (path + "/").startswith(f"{HERE}/"):
            raise ImportError
        return FileFinder(path, (Loader, [".py"]))

    sys.path_hooks.insert(0, find)
    sys.path_importer_cache.pop(str(HERE), None)
    # Ahead of the working directory, whose modules may have changed since.
    sys.path.insert(0, str(HERE))


def _free_group_last(model: object) -> None:
    """Attributes are freed in order. Were PyTorch's reducer the last to hold a gloo group, it would wait,
    with the GIL, for threads that need the GIL: a function that ends as usual could hang."""
    vars(model)["process_group"] = vars(model).pop("process_group", None)


class _DdpMender:
    """Waits for the function to import PyTorch: it may set variables first."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            if not hasattr(module.DistributedDataParallel, "__del__"):
                module.DistributedDataParallel.__del__ = _free_group_last

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch.nn.parallel.distributed" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = self.Loader(name, spec.loader.path)
        return spec


def _gloo_is_busy() -> bool:
    # Reading lets go of the GIL, so a thread that waited for it shows as running.
    for path in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            if b"(pt_gloo_runloop) R" in path.read_bytes():
                return True
    return False


def _await_gloo() -> None:
    """Its threads need the GIL to free their last work. One that asks as Python ends aborts the process."""
    deadline = time.monotonic() + GLOO_PATIENCE_S
    while "torch.distributed" in sys.modules and time.monotonic() < deadline:
        time.sleep(0.005)
        if not _gloo_is_busy():
            return


def _load(call: dict[str, Any], scope: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the function, and its arguments if they came with it.

    `scope` is that of __main__. It gets the names that the user's own had, so that pickle finds them there.
    """
    # So that a traceback shows a notebook's lines.
    for name, lines in call["lines"].items():
        linecache.cache[name] = (0, None, lines, name)
    _keep_origins({name: os.path.abspath(place) for name, place in call["origins"].items()})
    sys.meta_path.insert(0, _DdpMender())
    atexit.register(_await_gloo)
    if call["python"] != python_version():
        exec(compile(call["source"], call["file"], "exec", dont_inherit=True), scope)
        return scope[call["name"]], None
    function, arguments, names = pickle.loads((HERE / "_muster_function.pickle").read_bytes())
    scope.update(names)
    return function, arguments


def start(scope: dict[str, Any]) -> None:
    call = json.loads((HERE / "_muster_call.json").read_text())
    if scope["__name__"] == "__main__":
        sys.exit(_run(call, scope))
    # In a process that multiprocessing has spawned.
    _load(call, scope)


def _run(call: dict[str, Any], scope: dict[str, Any]) -> int:
    same_python = call["python"] == python_version()
    if not same_python and not call["source"]:
        text = (
            f"{call['name']} comes from {call['python']}, but {sys.executable} on "
            f"{os.environ['MUSTER_NODE']} is {python_version()}. Use the same version on both, or give the "
            "function its own imports, no globals and plain arguments: it then travels as source."
        )
        return _fail(text, None, EXIT_MISMATCH)
    try:
        function, arguments = _load(call, scope)
        args, kwargs = arguments or pickle.loads((HERE / "_muster_arguments.pickle").read_bytes())
        if call["searched"]:
            _fill_in(call["searched"], kwargs or args[0])
        value = function(*args, **kwargs)
        if isinstance(value, CoroutineType):
            import asyncio

            value = asyncio.run(value)
        if (
            value is not None
            and call["returns"]
            and os.environ["MUSTER_RANK"] == os.environ.get("LOCAL_RANK", "0") == "0"
        ):
            if call["objective"]:
                _report_value(value, call["objective"])
            _save("result", _dump(value, same_python))
    except Exception as error:
        frames = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        try:
            exception = _dump((error, error.args), same_python)
        except Exception:
            exception = None
        return _fail(text, exception, 1)
    return 0
