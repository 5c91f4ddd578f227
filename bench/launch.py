"""Times a gang's launch, from starting `muster run` until its last rank runs, beside plain fork and exec.

Each rank is a shell script that appends the time to a file. The floor starts as many of them directly.
Both take turns, on one local cluster with a node for each rank. It fails if a median misses its target.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from testbed import find_muster, local_cluster

SIZES = (1, 4, 16)
WARM_UP_ROUNDS = 3
QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]


def target_ms(floor_ms: float) -> float:
    return 5 * floor_ms + 10


def time_to_last_rank(commands: list[list[str]], stamps: Path, ranks: int) -> float:
    stamps.write_text("")
    environment = dict(os.environ)
    # The previous round's processes are still being cleared away.
    time.sleep(0.05)
    start = time.time_ns()
    for pid in [os.posix_spawn(args[0], args, environment, file_actions=QUIET) for args in commands]:
        if os.waitpid(pid, 0)[1] != 0:
            sys.exit(f"{' '.join(commands[0])} failed")
    times = [int(line) for line in stamps.read_text().split()]
    if len(times) != ranks:
        sys.exit(f"{len(times)} ranks ran instead of {ranks}")
    return (max(times) - start) / 1e6


def measure(muster: str, scratch: Path, rounds: int) -> bool:
    stamps, rank = scratch / "stamps", scratch / "rank.sh"
    rank.write_text('#!/bin/sh\ndate +%s%N >> "$1"\n')
    rank.chmod(0o755)
    command = [str(rank), str(stamps)]
    print(f"Submit to last rank running, in ms: {rounds} rounds on {len(os.sched_getaffinity(0))} cores")
    print("nodes  fork+exec  muster run  (90th percentile)  ratio  target")
    all_met = True
    for size in SIZES:
        run = [muster, "run", "--nodes", str(size), "--", *command]
        pairs = [
            (time_to_last_rank([command] * size, stamps, size), time_to_last_rank([run], stamps, size))
            for _ in range(WARM_UP_ROUNDS + rounds)
        ]
        floors, launches = zip(*pairs[WARM_UP_ROUNDS:], strict=True)
        floor, launch = statistics.median(floors), statistics.median(launches)
        slow = statistics.quantiles(launches, n=10)[-1]
        met = launch <= target_ms(floor)
        all_met &= met
        print(
            f"{size:5}  {floor:9.1f}  {launch:10.1f}  {slow:17.1f}  {launch / floor:5.1f}  "
            f"{target_ms(floor):6.1f}  {'met' if met else 'MISSED'}"
        )
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    rounds = max(parser.parse_args().rounds, 2)
    with local_cluster("--nodes", str(max(SIZES))) as scratch:
        return 0 if measure(str(find_muster()), scratch, rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
