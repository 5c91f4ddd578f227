"""Compares muster-trainer with Python's DDP, and reducers with Gloo's ring. It needs root."""

import re
import statistics
import subprocess
import sys
from pathlib import Path

from testbed import Testbed, find_muster, scratch_dir

IMAGES, BATCH = 12_800, 64
WORKERS = REDUCERS = 4
MEGABITS = 200
STEPS = 20


def samples_per_second(bed: Testbed) -> dict[str, float]:
    peer = ["python", Path(__file__).resolve().with_name("ddp_peer.py"), IMAGES, BATCH]
    commands = {
        "muster-trainer": [
            "muster-trainer",
            "--limit",
            IMAGES,
            "--batch-size",
            BATCH,
            "--epochs",
            3,
            "--log-every",
            IMAGES,
        ],
        "DDP": [*peer, "plain"],
        "tuned DDP": [*peer, "tuned"],
    }
    rates: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(2):
        for name, command in commands.items():
            log = bed.muster("run", "--nodes", 2, "--cpus", 1, "--", *command).stdout
            # The first epoch warms up.
            rates[name] += map(float, re.findall(r"samples_per_second=(\d+)", log)[1:])
    return {name: statistics.median(each) for name, each in rates.items()}


def bytes_per_worker(bed: Testbed, reducers: int) -> float:
    counter = "$(awk '/eth/ { print $10 }' /proc/net/dev)"
    train = f"muster-trainer --data synthetic --limit {STEPS * WORKERS * BATCH}"
    log = bed.muster(
        "run",
        "--nodes",
        WORKERS,
        "--reducers",
        reducers,
        "--",
        "sh",
        "-ec",
        f"a={counter}; {train}; echo sent=$(({counter} - a))",
    ).stdout
    return statistics.mean(map(float, re.findall(r"sent=(\d+)", log)))


def slow_sums(bed: Testbed) -> dict[str, float]:
    """Milliseconds for 8 MiB, with every link slowed in both directions."""
    for number, host in enumerate(bed.hosts):
        for side, device in [(host, f"eth{number}"), ("scheduler", f"to-{host}")]:
            shape = f"qdisc add dev {device} root tbf rate {MEGABITS}mbit burst 128kb limit 4mb"
            subprocess.run(["tc", "-n", bed.namespace(side), *shape.split()], check=True)
    log = bed.muster(
        "run",
        "--nodes",
        WORKERS,
        "--reducers",
        REDUCERS,
        "--",
        "muster-trainer",
        "bench",
        "--max-mib",
        8,
        "--rounds",
        5,
        "--no-pairs",
    ).stdout
    return {name: float(ms) for name, ms in re.findall(rf"(\w+) +{8 << 20} +([\d.]+)", log)}


def main() -> int:
    with scratch_dir() as scratch, Testbed(scratch, find_muster().parent, WORKERS + REDUCERS) as bed:
        rates = samples_per_second(bed)
        ring, reduced = bytes_per_worker(bed, 0), bytes_per_worker(bed, REDUCERS)
        times = slow_sums(bed)
    speed, traffic, sums = (
        rates["muster-trainer"] / rates["DDP"],
        reduced / ring,
        times["gloo"] / times["reducers"],
    )
    print("Samples a second:", ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
    print(
        f"  {speed:.2f} times DDP's (target: at least 1.1),",
        f"{rates['muster-trainer'] / rates['tuned DDP']:.2f} times tuned DDP's",
    )
    print(f"MB sent by a worker in {STEPS} steps: Gloo {ring / 1e6:.1f}, reducers {reduced / 1e6:.1f}")
    print(f"  {traffic:.2f} of Gloo's (target: at most 0.7)")
    print(
        f"8 MiB summed at {MEGABITS} Mbit/s: Gloo {times['gloo']:.0f} ms, reducers {times['reducers']:.0f} ms"
    )
    print(f"  {sums:.2f} times as fast (target: at least 1.3)")
    return 0 if speed >= 1.1 and traffic <= 0.7 and sums >= 1.3 else 1


if __name__ == "__main__":
    sys.exit(main())
