"""Times a gang's launch, from starting the command until its last rank runs, beside Slurm and fork and exec.

All take turns, with a node for each rank. It needs root.
"""

import contextlib
import random
import statistics
import sys
import time
from pathlib import Path

from figures import Figure, conclude
from rivals import Command, Rivals, rivals, run_all
from testbed import find_muster

SIZES = (1, 4, 16)
ROUNDS, WARM_UP_ROUNDS = 50, 2
# Each of these takes about a second.
SBATCH_ROUNDS = 15


def time_to_last_rank(both: Rivals, commands: list[Command], ranks: int, rest: float = 0.1) -> float:
    # The previous round's processes are still being cleared away.
    time.sleep(rest)
    start = both.payload.reset()
    run_all(commands, len(commands))
    return (both.payload.await_runs(ranks)[-1] - start) / 1e6


def measure(both: Rivals, size: int) -> list[Figure]:
    rank = both.payload.script
    ways: list[list[Command]] = [
        [[rank]] * size,
        [[find_muster(), "run", "--nodes", size, "--", rank]],
        [["/usr/bin/srun", "--nodes", size, rank]],
    ]
    rounds = [[time_to_last_rank(both, way, size) for way in ways] for _ in range(WARM_UP_ROUNDS + ROUNDS)]
    floor, ours, srun = map(statistics.median, zip(*rounds[WARM_UP_ROUNDS:], strict=True))
    batch = ["/usr/bin/sbatch", "-o/dev/null", "--nodes", size, f"--wrap=srun {rank}" if size > 1 else rank]
    # Slurm starts batch jobs once a second, so they come at all times of it.
    sbatch = statistics.median(
        time_to_last_rank(both, [batch], size, 0.2 + random.random()) for _ in range(SBATCH_ROUNDS)
    )
    name = f"ms from submit to last rank, on {size} node{'s' * (size > 1)}"
    return [
        Figure(name, ours, "srun", srun, at_most=1 / 5),
        Figure(name, ours, "sbatch", sbatch, at_most=1 / 10),
        Figure(name, ours, "floor", floor, at_most=5 + 10 / floor),
    ]


def measure_from_checkout(both: Rivals) -> Figure:
    command: Command = [find_muster(), "run", "--", both.payload.script]
    with contextlib.chdir(Path(__file__).parents[1]):
        rounds = [time_to_last_rank(both, [command], 1) for _ in range(WARM_UP_ROUNDS + ROUNDS)]
    return Figure(
        "ms on 1 node, from this project's git checkout", statistics.median(rounds[WARM_UP_ROUNDS:])
    )


def main() -> int:
    with rivals(max(SIZES)) as both:
        figures = [figure for size in SIZES for figure in measure(both, size)]
        return conclude("launch", [*figures, measure_from_checkout(both)])


if __name__ == "__main__":
    sys.exit(main())
