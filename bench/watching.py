"""Measures what keeping a job's files costs: CPU time while the job runs, and the time of an idle job."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, conclude
from harness import User
from testbed import find_muster, processes_of

FILES_PER_DIRECTORY = 100
TARGET_CORE_PERCENT = 1
TARGET_SLOWDOWN = 1.2
JOB = """
    echo "has $(find src -type f | wc -l) files"
    second=0
    while sleep 1; do
        second=$((second + 1))
        echo "step $second" >> train.log
        if [ $((second % 10)) = 0 ]; then head -c 100000 /dev/urandom > model.pt; fi
    done"""


def make_project(project: Path, directories: int) -> Path:
    for directory in range(directories):
        path = project / "src" / f"package{directory}"
        path.mkdir(parents=True)
        for file in range(FILES_PER_DIRECTORY):
            (path / f"module{file}.py").write_text(f"NUMBER = {directory * FILES_PER_DIRECTORY + file}\n")
    return project


@contextlib.contextmanager
def unshared_cluster(home: Path, programs: Path) -> Iterator[User]:
    home.mkdir()
    user = User(home, programs)
    try:
        user("up", "--config", user.write("scheduler.yaml", "shared_paths: []\n"))
        yield user
    finally:
        user.leave()


def cpu_seconds(pid: int) -> float:
    """With that of its threads, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def stager_core_percent(user: User, project: Path, files: int, seconds: float) -> float:
    user.home = project
    job = user.submit(sh=JOB)
    user.await_log(job, f"has {files} files")
    [stager] = [pid for pid, command in processes_of(user.dir).items() if b"--stage" in command]
    before, began = cpu_seconds(stager), time.monotonic()
    time.sleep(seconds)
    percent = 100 * (cpu_seconds(stager) - before) / (time.monotonic() - began)
    user("cancel", job)
    user("wait", job, status=None)
    return percent


def idle_job_seconds(user: User, project: Path) -> float:
    user.home = project
    began = time.monotonic()
    user("run", "--", "true", timeout=600)
    seconds = time.monotonic() - began
    # A node removes the workspace after the job's end, which would slow down the next measurement.
    while any(user.dir.glob("*/replicas/*")) and time.monotonic() < began + seconds + 60:
        time.sleep(0.02)
    return seconds


def compare_idle_jobs(users: list[User], project: Path, files: int, runs: int) -> Figure:
    """`users` has this release's cluster, and then perhaps the baseline's."""
    # The first round only fills the caches.
    rounds = [[idle_job_seconds(user, project) for user in users] for _ in range(1 + runs)][1:]
    ours, *baseline = map(statistics.median, zip(*rounds, strict=True))
    name = f"`muster run -- true` from {files:,} files, s"
    return (
        Figure(name, ours, "baseline", baseline[0], at_most=TARGET_SLOWDOWN)
        if baseline
        else Figure(name, ours)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="has the programs of another release")
    parser.add_argument("--directories", type=int, default=1000, help=f"of {FILES_PER_DIRECTORY} files each")
    parser.add_argument("--seconds", type=float, default=60, help="for which the stager is measured")
    parser.add_argument("--runs", type=int, default=5, help="from the large project; ten times as many else")
    args = parser.parse_args()
    releases = [find_muster().parent, *([args.baseline.resolve()] if args.baseline else [])]
    files = args.directories * FILES_PER_DIRECTORY
    with contextlib.ExitStack() as stack:
        # Not below the build directory, where this repository's ignore rules could apply to the snapshots.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp")))
        small, large = make_project(scratch / "small", 1), make_project(scratch / "large", args.directories)
        users = [
            stack.enter_context(unshared_cluster(scratch / f"home{index}", programs))
            for index, programs in enumerate(releases)
        ]
        figures = [
            compare_idle_jobs(users, small, FILES_PER_DIRECTORY, 10 * args.runs),
            compare_idle_jobs(users, large, files, args.runs),
            Figure(
                f"watching {files:,} files, % of a core",
                stager_core_percent(users[0], large, files, args.seconds),
                at_most=TARGET_CORE_PERCENT,
            ),
        ]
    return conclude("watching", figures)


if __name__ == "__main__":
    sys.exit(main())
