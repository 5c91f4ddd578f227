"""Runs clang-tidy on the given files, except those that have passed with the very same inputs.

Files that the build compiles as one are checked as one. They are joined, not included, because some checks
look only at the main file.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "tidy"
TIDY = [
    "clang-tidy-19",
    "--quiet",
    f"--config-file={ROOT}/.clang-tidy",
    "--extra-arg=-Wno-unknown-warning-option",
]


@dataclass
class Unit:
    path: Path
    sources: list[Path]
    compiler: str
    flags: list[str]


def unit_of(entry: dict[str, str]) -> Unit:
    path = Path(entry["file"])
    compiler, *flags = shlex.split(entry["command"])
    for option in ("-o", "-c"):
        del flags[flags.index(option) : flags.index(option) + 2]
    included = re.findall(r'#include "(.*)"', path.read_text()) if path.parent.name == "Unity" else [path]
    return Unit(path, list(map(Path, included)), compiler, flags)


def fingerprint(unit: Unit, settings: bytes) -> str:
    """Covers all that the compiler reads, with comments, but not where the checkout lies."""
    command = [unit.compiler, *unit.flags, str(unit.path), "-E", "-fdirectives-only", "-C"]
    source = subprocess.run(command, cwd=BUILD, capture_output=True, check=True).stdout
    return hashlib.sha256(
        (settings + " ".join(command).encode() + source).replace(bytes(ROOT), b"")
    ).hexdigest()


def join(sources: list[Path], target: Path) -> list[str]:
    """Returns where each line is from. What an earlier file has included is not included again."""
    lines, places = [], []
    included: set[str] = set()
    for source in sources:
        own = source.read_text().splitlines()
        lines += ["" if line in included else line for line in own]
        places += [f"{source}:{number}" for number in range(1, len(own) + 1)]
        included |= {line for line in own if line.startswith("#include")}
    target.write_text("\n".join([*lines, ""]))
    return places


def check(unit: Unit, settings: bytes) -> bool:
    passed = CACHE / fingerprint(unit, settings)
    if passed.exists():
        return True
    joined = BUILD / "tidy" / f"{passed.name}.cc"
    places = join(unit.sources, joined)
    result = subprocess.run(
        [*TIDY, str(joined), "--", *unit.flags], cwd=BUILD, capture_output=True, text=True, check=False
    )
    joined.unlink()
    if result.returncode == 0:
        passed.touch()
        return True
    report = re.sub(
        rf"{re.escape(str(joined))}:(\d+)", lambda found: places[int(found[1]) - 1], result.stdout
    )
    print(report or result.stderr, file=sys.stderr, flush=True)
    return False


def main() -> int:
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # The reducer is in both builds.
    entries += [
        each
        for each in json.loads((BUILD / "trainer" / "compile_commands.json").read_text())
        if "muster-trainer.dir" in each["command"]
    ]
    units = [unit for unit in map(unit_of, entries) if wanted & set(unit.sources)]
    strays = wanted - {source for unit in units for source in unit.sources}
    for path in sorted(strays):
        print(f"{path}: no CMake target builds this file", file=sys.stderr)
    version = subprocess.run([TIDY[0], "--version"], capture_output=True, check=True).stdout.splitlines()[0]
    settings = version + " ".join(TIDY).encode() + (ROOT / ".clang-tidy").read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)
    (BUILD / "tidy").mkdir(exist_ok=True)
    # The long ones first, so that no core idles at the end.
    units.sort(key=lambda unit: -len(unit.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, settings), units))
    return 0 if all(results) and not strays else 1


if __name__ == "__main__":
    sys.exit(main())
