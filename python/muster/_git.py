"""What only git knows about a repository. filetree/trees/git.cc asks the same questions."""

from __future__ import annotations

import bisect
import contextlib
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

# The exit status of `git config` for a key that is not set.
KEY_NOT_SET = 1


class _GitError(Exception):
    pass


@dataclass
class Repository:
    """All paths are absolute. A default Repository stands for a directory that is in none."""

    # The user's own ignore file and the repository's, which wins. Either may be missing.
    global_excludes: Path = Path(os.devnull)
    info_exclude: Path = Path(os.devnull)
    ignore_case: bool = False
    # Sorted, and in lower case with `ignore_case`. A submodule is one path.
    tracked: list[bytes] = field(default_factory=list)
    # Why git did not answer. The ignore files are then the default ones, and nothing is tracked.
    failure: str = ""

    def tracks(self, path: Path) -> bool:
        key = self._key(path)
        return self._first_from(key) == key

    def tracks_below(self, directory: Path) -> bool:
        prefix = self._key(directory) + b"/"
        return self._first_from(prefix).startswith(prefix)

    def _key(self, path: Path) -> bytes:
        return bytes(path).lower() if self.ignore_case else bytes(path)

    def _first_from(self, key: bytes) -> bytes:
        at = bisect.bisect_left(self.tracked, key)
        return self.tracked[at] if at < len(self.tracked) else b""


def is_repository_top(directory: Path) -> bool:
    """Whether `directory` is the top of a working tree. This starts no process."""
    # In a submodule or a second working tree, .git is a file that names the repository.
    git = directory / ".git"
    return os.path.exists(git / "HEAD" if os.path.isdir(git) else git)


def _ask(directory: Path, *args: str, unset: bytes | None = None, timeout_s: float | None = None) -> bytes:
    """Git's output. For a key of the configuration that is not set, `unset` takes its place."""
    # A hook's GIT_DIR, GIT_INDEX_FILE and the like name the hook's repository, which may be another.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    # The file system monitor is a program that the repository names, and a listing has no need of it.
    command = ["git", "-C", str(directory), "-c", "core.fsmonitor=", *args]
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise _GitError("git takes too long") from None
    except FileNotFoundError:
        raise _GitError("git is not installed") from None
    except OSError as error:
        raise _GitError(f"cannot start git: {error.strerror}") from None
    if done.returncode == KEY_NOT_SET and unset is not None:
        return unset
    if done.returncode != 0:
        raise _GitError(done.stderr.partition(b"\n")[0].decode(errors="replace") or "git failed")
    return done.stdout


def read_head(directory: Path) -> dict[str, object] | None:
    """A GitState of proto/job.proto. None if `directory` is in no repository with a commit."""
    if not any(map(is_repository_top, [directory, *directory.parents])):
        return None
    state: dict[str, object] = {}
    with contextlib.suppress(_GitError):
        names = _ask(directory, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")
        state["commit"], branch = names.decode(errors="replace").split("\n")[:2]
        if branch != "HEAD":
            state["branch"] = branch[:60]
        status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]
        state["dirty"] = bool(_ask(directory, *status, timeout_s=0.5))
    return state or None


def read_repository(top: Path, directory: Path) -> Repository:
    """Runs git four times. Only the tracked files below `directory`, which is in `top`, are listed.

    Neither path may have a link in it.
    """
    config = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("HOME", "") + "/.config"
    default_excludes = top / config / "git/ignore"
    try:
        places = _ask(top, "rev-parse", "--show-prefix", "--git-path", "info/exclude")
        # With a prefix, git has passed over a damaged .git and found a repository further up.
        if not places.startswith(b"\n"):
            raise _GitError("its .git is not a repository")
        excludes = _ask(top, "config", "-z", "--path", "core.excludesFile", unset=bytes(default_excludes))
        ignore_case = _ask(top, "config", "--bool", "core.ignoreCase", unset=b"") == b"true\n"
        files = _ask(directory, "ls-files", "-z", "--cached").split(b"\0")[:-1]
    except _GitError as error:
        return Repository(default_excludes, top / ".git/info/exclude", failure=f"{top}: {error}")
    prefix = os.path.join(bytes(directory), b"")
    return Repository(
        top / os.fsdecode(excludes.removesuffix(b"\0")),
        top / os.fsdecode(places[1:-1]),
        ignore_case,
        sorted((prefix + file).lower() if ignore_case else prefix + file for file in files),
    )
