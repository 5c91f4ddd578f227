"""Which files of a directory go into a job's snapshot. filetree/trees/project.h states the rules."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, replace
from pathlib import Path

from muster._git import Repository, is_repository_top, read_repository
from muster._ignore import Rules, read_file, read_gitignore, read_musterignore


class GitRules(enum.Enum):
    """How git's rules apply to what is in a directory."""

    APPLY = enum.auto()
    # Git ignores the directory, and so all in it that is not tracked.
    IGNORE_ALL = enum.auto()
    # A .musterignore has brought the directory back by name, with all that is in it.
    OVERRULED = enum.auto()


@dataclass(frozen=True)
class Scope:
    """The rules for what is in one directory."""

    # Rules are matched against paths without links, which is how git sees a directory.
    directory: Path
    repository: Repository
    git_rules: Rules
    # The rules of .musterignore files.
    own_rules: Rules
    state: GitRules = GitRules.APPLY

    def takes_file(self, name: str) -> bool:
        return self._judge(self.directory / name, False) not in (None, GitRules.IGNORE_ALL)

    def enter(self, name: str) -> Scope | None:
        """The scope of a subdirectory, or None if nothing of that can go into the snapshot."""
        path = self.directory / name
        state = self._judge(path, True)
        if state is None or os.path.exists(path / "pyvenv.cfg"):
            return None
        has_tracked = self.repository.tracks_below(path)
        if state is GitRules.IGNORE_ALL and not (has_tracked or self.own_rules.keeps_something_below(path)):
            return None
        # For git, a directory with tracked files belongs to the outer repository even if it has a .git.
        if state is GitRules.APPLY and not has_tracked and is_repository_top(path):
            return _open_repository(path, path, self.own_rules)
        return self._moved_to(path, state)

    def _moved_to(self, directory: Path, state: GitRules) -> Scope:
        git_rules = self.git_rules.plus(directory, read_gitignore(directory))
        own_rules = self.own_rules.plus(directory, read_musterignore(directory))
        return Scope(directory, self.repository, git_rules, own_rules, state)

    def _judge(self, path: Path, is_directory: bool) -> GitRules | None:
        """None if .musterignore leaves `path` out, and IGNORE_ALL if git does.

        Otherwise the path goes in, and the result holds for what is in it.
        """
        rule = self.own_rules.find(path, is_directory)
        if rule and not rule.negated:
            return None
        if self.state is GitRules.OVERRULED or (rule and rule.pattern.ends_in_plain_name):
            return GitRules.OVERRULED
        if rule or (self.repository.tracks(path) and (not is_directory or is_repository_top(path))):
            return GitRules.APPLY
        is_ignored = self.state is GitRules.IGNORE_ALL or self.git_rules.ignores(path, is_directory)
        return GitRules.IGNORE_ALL if is_ignored else GitRules.APPLY


def _start_at(directory: Path, repository: Repository, excludes: list[Path], own_rules: Rules) -> Scope:
    git_rules = Rules(repository.ignore_case)
    for path in excludes:
        git_rules = git_rules.plus(directory, read_file(path))
    return Scope(directory, repository, git_rules, own_rules)._moved_to(directory, GitRules.APPLY)


def _open_repository(top: Path, directory: Path, own_rules: Rules) -> Scope:
    repository = read_repository(top, directory)
    return _start_at(top, repository, [repository.global_excludes, repository.info_exclude], own_rules)


def scope_of(root: Path) -> Scope:
    """Gathers the rules from the top of the repository, if there is one, down to `root`."""
    root = root.resolve()
    top = next(filter(is_repository_top, [root, *root.parents]), None)
    if top is None:
        return _start_at(root, Repository(), [], Rules())
    scope = _open_repository(top, root, Rules())
    for name in root.relative_to(top).parts:
        path = scope.directory / name
        # The user has asked for this directory, so rules that would leave nothing of it are not meant for it.
        if scope.own_rules.ignores(path, True):
            scope = replace(scope, own_rules=Rules())
        scope = scope._moved_to(path, scope._judge(path, True) or scope.state)
    if scope.state is not GitRules.IGNORE_ALL or scope.repository.tracks_below(root):
        return scope
    # An ignored directory with no tracked file is no part of the repository. The user's own rules still hold.
    return _start_at(root, scope.repository, [scope.repository.global_excludes], Rules())
