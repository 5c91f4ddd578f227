"""Finds the links of a snapshot that will dangle on the nodes. filetree/trees/links.cc finds the same."""

from __future__ import annotations

import os
from pathlib import Path

from muster._trees import FILE, LINK, Entry

# Linux follows no more links than this in one path.
MAX_HOPS = 40
MAX_NAMED = 20

OUTSIDE = (
    "leads out of the snapshot, so it works only on nodes that have its target; "
    "copy the target into the directory, or move it to a shared path"
)
RELATIVE = (
    "leaves the snapshot by a relative path; "
    "link to the target's absolute path, or copy the target into the directory"
)
LEFT_OUT = (
    "leads to something that the snapshot leaves out; "
    "bring that back with a '!' line in .musterignore, or name the link there"
)
NOWHERE = "leads nowhere; mend the link, or name it in .musterignore"


class _Follower:
    """Resolves one link name by name, as a node will with the snapshot in the directory's place.

    The methods return what is wrong with the link, or an empty string.
    """

    def __init__(self, root: Path, entries: dict[str, Entry], shared_paths: list[Path]) -> None:
        self._root = root
        self._entries = entries
        self._shared_paths = shared_paths
        self._at = root
        self._at_file = False
        self._climbed_out = False
        self._hops = 0

    def check(self, link: Entry) -> str:
        self._at = (self._root / link.path).parent
        if (problem := self._follow(link.target)) or self._at.is_relative_to(self._root):
            return problem
        if not self._is_shared(self._at):
            return OUTSIDE
        return RELATIVE if self._climbed_out and self._is_shared(self._root) else ""

    def _is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._shared_paths))

    def _follow(self, target: str) -> str:
        self._hops += 1
        if self._hops > MAX_HOPS:
            return NOWHERE
        if target.startswith("/"):
            self._at = Path("/")
        for name in target.split("/"):
            if self._at_file:
                return NOWHERE
            if name == "..":
                self._climbed_out |= self._at == self._root
                self._at = self._at.parent
            elif name not in ("", "."):
                self._at /= name
                is_inside = self._at.is_relative_to(self._root)
                if problem := self._arrive_inside() if is_inside else self._arrive_outside():
                    return problem
        return ""

    def _arrive_inside(self) -> str:
        if self._at == self._root:
            return ""
        entry = self._entries.get(str(self._at.relative_to(self._root)))
        if entry is None:
            return LEFT_OUT if os.path.exists(self._at) else NOWHERE
        self._at_file = entry.kind == FILE
        if entry.kind != LINK:
            return ""
        self._at = self._at.parent
        return self._follow(entry.target)

    def _arrive_outside(self) -> str:
        # The nodes have the directories above the snapshot and above each shared path.
        if any(path.is_relative_to(self._at) for path in [self._root, *self._shared_paths]):
            return ""
        if not self._is_shared(self._at):
            return OUTSIDE
        try:
            target = os.readlink(self._at)
        except (FileNotFoundError, NotADirectoryError):
            # A host that has not mounted the shared path cannot tell what is on it.
            is_mounted = any(map(os.path.exists, filter(self._at.is_relative_to, self._shared_paths)))
            return NOWHERE if is_mounted else ""
        except OSError:
            return ""
        self._at = self._at.parent
        return self._follow(target)


def explain_dangling(root: Path, entries: list[Entry], shared_paths: list[str]) -> list[str]:
    """A line for each of the first links that will dangle, and one that counts the others."""
    # A shared path may itself be a link, and is then shared under both names.
    shared = [Path(name) for path in shared_paths for name in (path, os.path.realpath(path))]
    by_path = {entry.path: entry for entry in entries}
    links = sorted(
        (entry for entry in entries if entry.kind == LINK), key=lambda link: os.fsencode(link.path)
    )
    lines = [
        f"the link {link.path!r} -> {link.target!r} {problem}"
        for link in links
        if (problem := _Follower(root, by_path, shared).check(link))
    ]
    if (more := len(lines) - MAX_NAMED) > 0:
        lines[MAX_NAMED:] = [f"{more} more link{'s' * (more > 1)} of the snapshot may dangle on the nodes"]
    return lines
