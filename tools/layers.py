"""Checks that the project's dependencies point one way. docs/architecture.md describes the folders."""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = ["proto", "common", "joblog", "filetree"]

# What each part may include, besides itself. The longest name that fits a file counts.
MAY_USE = {
    "common": ["proto"],
    "joblog": ["common/base", "common/os"],
    "filetree": ["proto", "common"],
    "apiclient": SHARED,
    "jobspec": SHARED,
    "nodeagent": [*SHARED, "apiclient"],
    "scheduler": [*SHARED, "jobspec"],
    "client": [*SHARED, "apiclient", "jobspec"],
    # `muster simulate` plays a trace against the scheduler's core.
    "client/cli/cluster": [*SHARED, "apiclient", "jobspec", "client", "scheduler/config", "scheduler/replay"],
    # These decide, and have no sockets, clock or threads.
    "scheduler/policy": ["proto", "common/base", "jobspec/model"],
    "scheduler/core": [
        *["proto", "common/base", "common/os", "filetree/saves", "jobspec/model", "jobspec/launch"],
        *["scheduler/policy", "scheduler/diagnosis"],
    ],
    "scheduler/engine": ["proto", "common", "scheduler/core", "scheduler/store"],
}

# Each of these libraries stays inside one folder.
HOME_OF_LIBRARY = {
    "boost/asio": "common/net",
    "boost/beast": "common/net",
    "openssl": "common/net",
    "rocksdb": "scheduler/store",
    "spdlog": "common/logging",
    "yaml-cpp": "common/config",
}


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def target_of(path: Path) -> str:
    """The folder whose CMake target has this file."""
    folder = next(each for each in path.parents if (each / "CMakeLists.txt").exists())
    return str(folder.relative_to(ROOT))


def cpp_files() -> Iterator[Path]:
    for part in sorted({name.partition("/")[0] for name in MAY_USE}):
        yield from sorted(path for path in (ROOT / part).rglob("*") if path.suffix in (".cc", ".h"))


def cpp_faults() -> Iterator[str]:
    used_by: dict[str, set[str]] = defaultdict(set)
    for path in cpp_files():
        name, text = path.relative_to(ROOT), path.read_text()
        folder = target_of(path)
        part = max((each for each in MAY_USE if is_within(folder, each)), key=len)
        for header in re.findall(r'^#include "(.*/.*\.h)"', text, re.MULTILINE):
            if not any(is_within(header, allowed) for allowed in [part, *MAY_USE[part]]):
                yield f"{name}: {part} may not include {header}"
            used_by[folder].add(target_of(ROOT / header))
        for header in re.findall(r"^#include <(.*)>", text, re.MULTILINE):
            for library, home in HOME_OF_LIBRARY.items():
                if is_within(header, library) and folder != home:
                    yield f"{name}: only {home} may include {header}"
    try:
        graphlib.TopologicalSorter({folder: used - {folder} for folder, used in used_by.items()}).prepare()
    except graphlib.CycleError as error:
        yield "these folders include each other: " + " <- ".join(error.args[1])


def imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


def python_faults() -> Iterator[str]:
    """Tests and benchmarks share tests/support, and nothing else."""
    tests = [path for path in (ROOT / "tests").rglob("*.py") if "programs" not in path.parts]
    benchmarks = list((ROOT / "bench").glob("*.py"))
    only_tests = [path for path in tests if path.parent.name != "support"]
    for importers, forbidden in [(tests, benchmarks), (benchmarks, only_tests)]:
        by_name = {path.stem: path for path in forbidden}
        for path in sorted(importers):
            for module in sorted(by_name.keys() & set(imports_of(path))):
                yield f"{path.relative_to(ROOT)}: may not import {by_name[module].relative_to(ROOT)}"


def main() -> int:
    faults = [*cpp_faults(), *python_faults()]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
