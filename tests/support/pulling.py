"""Helpers for tests of the files that jobs leave."""

import os

from harness import gate


def pull(user, job, *options):
    """Into a new directory outside the project, which it returns."""
    target = user.dir.parent / f"pulled-{os.urandom(4).hex()}"
    user("pull", job, target, *options)
    return target


def pulled(user, job, *options):
    target = pull(user, job, *options)
    return {str(path.relative_to(target)): path.read_bytes() for path in target.rglob("*") if path.is_file()}


def listed(user, job, *options):
    return [file["path"] for file in user.json("pull", job, "--list", *options)]


def said(result):
    """The job's own lines, without their prefixes."""
    lines = (line.partition("] ")[2] for line in result.stdout.splitlines())
    return [line for line in lines if not line.startswith("muster: ")]


class Gate:
    """A file outside the project. As text, it is shell code that waits for the file."""

    def __init__(self, user, name="go"):
        self.path = user.dir.parent / name

    def __str__(self):
        return gate(self.path)

    def open(self):
        self.path.touch()


def until_saved(path, *options):
    """Shell code that waits until the job's last save has that file."""
    listing = " ".join(["muster pull $MUSTER_JOB_ID --list", *options])
    return f"until {listing} | grep -q ' {path}$'; do sleep 0.1; done"


def output(user, *options, sh):
    """Runs a job, and returns its own lines."""
    return said(user.run(*options, sh=sh))
