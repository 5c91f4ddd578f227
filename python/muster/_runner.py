"""Calls a function on a node, as `python3 -m _muster_function`. It needs only the standard library."""

from __future__ import annotations

import json
import linecache
import os
import pickle
import sys
import time
import traceback
from pathlib import Path
from typing import Any

MODULE = "_muster_function"
# In the job's outputs.
RESULTS = ".muster-function"
PROTOCOL = 4
EXIT_MISMATCH = 126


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


def _load(here: Path, call: dict[str, Any], same_python: bool) -> Any:  # noqa: ANN401
    # So that a traceback shows a notebook's lines.
    for name, lines in call["lines"].items():
        linecache.cache[name] = (0, None, lines, name)
    if same_python:
        return pickle.loads((here / "_muster_function.pickle").read_bytes())
    scope: dict[str, Any] = {"__name__": "__main__"}
    exec(compile(call["source"], call["file"], "exec"), scope)
    return scope[call["name"]]


def main() -> int:
    here = Path(__file__).parent
    # Ahead of the working directory, whose modules may have changed since.
    sys.path.insert(0, str(here))
    call = json.loads((here / "_muster_call.json").read_text())
    same_python = call["python"] == python_version()
    if not same_python and not call["source"]:
        text = (
            f"{call['name']} comes from {call['python']}, but {sys.executable} on "
            f"{os.environ['MUSTER_NODE']} is {python_version()}. Use the same version on both, or give the "
            "function its own imports, no globals and plain arguments: it then travels as source."
        )
        return _fail(text, None, EXIT_MISMATCH)
    try:
        function = _load(here, call, same_python)
        args, kwargs = pickle.loads((here / "_muster_arguments.pickle").read_bytes())
        value = function(*args, **kwargs)
        if (
            value is not None
            and call["returns"]
            and os.environ["MUSTER_RANK"] == os.environ.get("LOCAL_RANK", "0") == "0"
        ):
            _save("result", _dump(value, same_python))
    except Exception as error:
        frames = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        try:
            exception = _dump(error, same_python)
        except Exception:
            exception = None
        return _fail(text, exception, 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())
