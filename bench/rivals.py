"""Muster and a tuned Slurm side by side, with as many nodes of the same size. It needs root."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from real_slurm import TUNED, RealSlurm
from testbed import local_cluster

CPUS = 64
QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
Command = Sequence[object]


class Payload:
    """A shell script that notes when it ran."""

    def __init__(self, directory: Path) -> None:
        self.stamps, self.script = directory / "stamps", directory / "payload.sh"
        self.script.write_text(f'#!/bin/sh\ndate +%s%N >> "{self.stamps}"\n')
        self.script.chmod(0o755)

    def reset(self) -> int:
        """Gives the time, in ns."""
        self.stamps.write_text("")
        return time.time_ns()

    def await_runs(self, count: int, pause: float = 0.02) -> list[int]:
        """When they ran, in ns. This wait is no part of those times."""
        size, deadline = 0, time.monotonic() + 120
        while size < 20 * count and time.monotonic() < deadline:
            time.sleep(pause)
            if size != (size := self.stamps.stat().st_size):
                deadline = time.monotonic() + 120
        times = sorted(map(int, self.stamps.read_text().split()))
        if len(times) != count:
            sys.exit(f"it ran {len(times)} times instead of {count}")
        return times


def run_all(commands: Sequence[Command], at_once: int) -> None:
    """With as little work of its own as Python allows."""
    environment = dict(os.environ)
    running: dict[int, Command] = {}

    def reap() -> None:
        pid, status = os.wait()
        if status != 0 or pid not in running:
            sys.exit(f"{running.get(pid, 'a daemon')} failed")
        del running[pid]

    for command in commands:
        if len(running) == at_once:
            reap()
        args = list(map(str, command))
        running[os.posix_spawn(args[0], args, environment, file_actions=QUIET)] = command
    while running:
        reap()


def time_ms(command: Command) -> float:
    start = time.perf_counter()
    run_all([command], 1)
    return 1000 * (time.perf_counter() - start)


@dataclasses.dataclass(frozen=True)
class Rivals:
    scratch: Path
    slurm: RealSlurm
    payload: Payload


@contextlib.contextmanager
def rivals(nodes: int) -> Iterator[Rivals]:
    names = [f"n{number}" for number in range(nodes)]
    config = "".join(
        f"NodeName={name} NodeHostname=controller NodeAddr=127.0.0.2 Port={6820 + number} CPUs={CPUS}\n"
        for number, name in enumerate(names)
    )
    with RealSlurm(
        config + "PartitionName=all Nodes=ALL Default=YES\n", running=names, profile=TUNED
    ) as slurm:
        slurm.move_in()
        with (
            local_cluster("--nodes", str(nodes), "--cpus", str(CPUS), cancels=False) as scratch,
            # The scratch directory is in a git checkout, whose state every submission would record.
            tempfile.TemporaryDirectory() as project,
            contextlib.chdir(project),
        ):
            Path("train.py").write_text("# A job's code is recorded with it.\n")
            yield Rivals(scratch, slurm, Payload(scratch))
