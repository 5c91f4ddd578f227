"""Runs clang-tidy on the given files, except those that have passed with the very same inputs."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "tidy"
TIDY = ["clang-tidy-19", "--quiet", "-p", str(BUILD), "--extra-arg=-Wno-unknown-warning-option"]


def fingerprint(command: str, settings: bytes) -> str:
    """Covers all that the compiler reads, with comments, but not where the checkout lies."""
    args = shlex.split(command)
    del args[args.index("-o") : args.index("-o") + 2]
    source = subprocess.run(
        [*args, "-E", "-fdirectives-only", "-C"], cwd=BUILD, capture_output=True, check=True
    ).stdout
    return hashlib.sha256((settings + command.encode() + source).replace(bytes(ROOT), b"")).hexdigest()


def check(path: Path, command: str | None, settings: bytes) -> bool:
    if command is None:
        print(f"{path}: no CMake target builds this file", file=sys.stderr)
        return False
    passed = CACHE / fingerprint(command, settings)
    if passed.exists():
        return True
    result = subprocess.run([*TIDY, str(path)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, file=sys.stderr, flush=True)
        return False
    passed.touch()
    return True


def main() -> int:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    version = subprocess.run([TIDY[0], "--version"], capture_output=True, check=True).stdout.splitlines()[0]
    settings = version + " ".join(TIDY).encode() + (ROOT / ".clang-tidy").read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda path: check(path, commands.get(path), settings), paths))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
