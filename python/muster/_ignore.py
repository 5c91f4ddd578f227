"""What a snapshot leaves out. A test holds this to the same result as common/trees/ignore.cc."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass
class Rule:
    depth: int
    parts: list[str]
    negated: bool
    only_directories: bool

    def matches(self, path: Path) -> bool:
        names = path.parts[self.depth :]
        # How many names the parts so far can stand for.
        reached = {0}
        for part in self.parts:
            if part == "**":
                reached = set(range(min(reached), len(names) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
            if not reached:
                return False
        return len(names) in reached


def decode_text(data: bytes) -> str:
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def _read(directory: Path, name: str) -> list[Rule]:
    rules = []
    for raw in (
        decode_text((directory / name).read_bytes()).splitlines() if os.path.isfile(directory / name) else []
    ):
        line = re.sub(r"(?<!\\)[ \t]+$", "", raw)
        body = line.removeprefix("!").removesuffix("/")
        if line.startswith("#") or not body:
            continue
        # fnmatch has no backslash.
        pattern = re.sub(
            r"\\(.)",
            lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1],
            body.replace("[^", "[!"),
        )
        parts = pattern.removeprefix("/").split("/") if "/" in body else ["**", pattern]
        # At the end it stands for what is inside, not for the directory itself.
        parts += ["*"] if parts[-1] == "**" else []
        rules.append(Rule(len(directory.parts), parts, line.startswith("!"), line.endswith("/")))
    return rules


def rules_of(directory: Path) -> list[Rule]:
    return _read(directory, ".gitignore") + _read(directory, ".musterignore")


def rules_above(directory: Path) -> list[Rule]:
    top = next((each for each in [directory, *directory.parents] if os.path.exists(each / ".git")), directory)
    rules = _read(top, ".git/info/exclude")
    for name in directory.relative_to(top).parts:
        rules += rules_of(top)
        top /= name
        # It is no part of that repository, whose rules might well leave nothing of it.
        if is_ignored(top, True, rules):
            return []
    return rules


def is_ignored(path: Path, is_directory: bool, rules: list[Rule]) -> bool:
    if path.name in (".git", ".muster") or (is_directory and os.path.exists(path / "pyvenv.cfg")):
        return True
    fitting = (rule for rule in reversed(rules) if is_directory or not rule.only_directories)
    return next((not rule.negated for rule in fitting if rule.matches(path)), False)
