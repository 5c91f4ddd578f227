"""Times a 4-node gang's recovery, from SIGKILL of one rank until all run again, beside its fresh launch."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from testbed import local_cluster

NODES = 4
RANK = 'echo $(date +%s%N) $$ >> "$0"; exec sleep 600'


def await_ranks(stamps: Path, count: int) -> tuple[int, int]:
    """The time and pid of the last to start. The ranks take the time, so this wait is no part of it."""
    for _ in range(600):
        time.sleep(0.1)
        if len(lines := stamps.read_text().splitlines()) >= count:
            return max((int(when), int(pid)) for when, pid in map(str.split, lines))
    sys.exit("the gang did not start")


def one_round(stamps: Path) -> tuple[float, float]:
    stamps.write_text("")
    submit = [
        "muster",
        "submit",
        "--nodes",
        str(NODES),
        "--max-restarts",
        "1",
        "--",
        "sh",
        "-c",
        RANK,
        str(stamps),
    ]
    submitted = time.time_ns()
    job = subprocess.run(submit, check=True, capture_output=True, text=True).stdout.strip()
    launched, pid = await_ranks(stamps, NODES)
    killed = time.time_ns()
    os.kill(pid, signal.SIGKILL)
    recovered, _ = await_ranks(stamps, 2 * NODES)
    subprocess.run(["muster", "rm", job], check=True, capture_output=True)
    return (launched - submitted) / 1e6, (recovered - killed) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = max(parser.parse_args().rounds, 1)
    with local_cluster("--nodes", str(NODES)) as scratch:
        times = [one_round(scratch / "stamps") for _ in range(rounds)]
    launch, recovery = map(statistics.median, zip(*times, strict=True))
    target = 2 * launch + 50
    print(f"Medians of {rounds} rounds, in ms: fresh launch {launch:.1f}, recovery {recovery:.1f}")
    print(f"ratio {recovery / launch:.2f}, target {target:.1f}: {'met' if recovery < target else 'MISSED'}")
    return 0 if recovery < target else 1


if __name__ == "__main__":
    sys.exit(main())
