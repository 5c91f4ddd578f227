"""The lines of ignore files, as git reads them. filetree/trees/ignore.cc has the same rules."""

from __future__ import annotations

import codecs
import os
from dataclasses import dataclass
from pathlib import Path

from muster import _pattern

# Git, too, passes over a larger ignore file.
MAX_FILE_BYTES = 100 << 20
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode_text(data: bytes) -> str:
    return data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig", "replace")


def read_file(path: Path) -> bytes:
    """A file that cannot be read has no rules."""
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else b""
    except OSError:
        return b""


def read_gitignore(directory: Path) -> bytes:
    """Git does not read a .gitignore that is a link."""
    return b"" if os.path.islink(directory / ".gitignore") else read_file(directory / ".gitignore")


def read_musterignore(directory: Path) -> bytes:
    """Unlike git's files, a .musterignore may be in UTF-16, which PowerShell writes."""
    data = read_file(directory / ".musterignore")
    return decode_text(data).encode() if data.startswith(UTF16_MARKS) else data


def _without_trailing_spaces(line: bytes) -> bytes:
    """Tabs stay, and so does a space after a backslash."""
    bare = line.rstrip(b" ")
    backslashes = len(bare) - len(bare.rstrip(b"\\"))
    return line[: len(bare) + backslashes % 2]


@dataclass
class Rule:
    # How many parts the path of the ignore file's directory has.
    depth: int
    pattern: _pattern.Pattern
    negated: bool
    only_directories: bool


@dataclass(frozen=True)
class Rules:
    """The rules of a directory and of those above it. Only paths below that directory may be asked about."""

    ignore_case: bool = False
    rules: tuple[Rule, ...] = ()

    def plus(self, directory: Path, text: bytes) -> Rules:
        """With the rules of an ignore file in `directory`, which win over the earlier ones."""
        added = []
        for raw in text.removeprefix(codecs.BOM_UTF8).split(b"\n"):
            line = _without_trailing_spaces(raw.removesuffix(b"\r").partition(b"\0")[0])
            body = line.removeprefix(b"!").removesuffix(b"/")
            if not line.startswith(b"#") and (pattern := _pattern.parse(body, self.ignore_case)):
                added.append(Rule(len(directory.parts), pattern, line.startswith(b"!"), line.endswith(b"/")))
        return Rules(self.ignore_case, (*self.rules, *added)) if added else self

    def find(self, path: Path, is_directory: bool) -> Rule | None:
        """The last rule that matches `path`."""
        names = self._names(path) if self.rules else []
        fitting = (rule for rule in reversed(self.rules) if is_directory or not rule.only_directories)
        return next((rule for rule in fitting if rule.pattern.matches(names[rule.depth :])), None)

    def ignores(self, path: Path, is_directory: bool) -> bool:
        """The path's parents are not looked at, so the caller must not enter a directory that is ignored."""
        rule = self.find(path, is_directory)
        return rule is not None and not rule.negated

    def keeps_something_below(self, directory: Path) -> bool:
        """Whether a "!" rule spells out a path below `directory`."""
        names = self._names(directory)
        return any(rule.negated and rule.pattern.leads_through(names[rule.depth :]) for rule in self.rules)

    def _names(self, path: Path) -> list[bytes]:
        return (bytes(path).lower() if self.ignore_case else bytes(path)).split(b"/")
