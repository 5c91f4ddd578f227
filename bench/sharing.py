"""Muster's policy beside EASY backfill, on three public traces of GPU clusters.

The traces are read from corpus/traces below MUSTER_TEST_DATA. With arguments, each cluster has that many
nodes more or fewer, and no target applies.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

TRACES = {"philly-2017-oct.csv": 83, "itp-cluster04.csv": 69, "itp-cluster02.csv": 12}
TARGETS = {"mean_wait_s": 0.5, "mean_wait_large_s": 0.9, "max_wait_s": 1.3}
PUBLISHED = ["mean_wait_s", "p50_wait_s", "p99_wait_s", "mean_wait_large_s", "max_wait_s"]
YARDSTICKS = {
    "strict FIFO": ("fifo", "exact", 0.0),
    "EASY, exact": ("easy", "exact", 0.1),
    "EASY, limit": ("easy", "3x", 0.1),
}
LONGEST_S = 30
FOLDER = Path(os.environ.get("MUSTER_TEST_DATA", "/nonexistent"), "corpus", "traces")
durations: list[float] = []


def replay(trace: str, policy: str, limits: str, more_nodes: int = 0) -> dict[str, float]:
    options = [f"--nodes={TRACES[trace] + more_nodes}", f"--policy={policy}", f"--limits={limits}"]
    start = time.perf_counter()
    output = subprocess.check_output(["muster", "simulate", "--json", *options, FOLDER / trace])
    durations.append(time.perf_counter() - start)
    return dict(json.loads(output))


def check_yardsticks() -> bool:
    met = True
    for row, (policy, limits, tolerance) in YARDSTICKS.items():
        errors = []
        for trace in TRACES:
            table = (FOLDER / "README.md").read_text().partition(f"### {trace}")[2]
            published = map(int, re.findall(rf"\| {row}[^|]*\|(.*)", table)[0].split("|")[: len(PUBLISHED)])
            ours = replay(trace, policy, limits)
            pairs = zip(PUBLISHED, published, strict=True)
            errors += [abs(round(ours[key]) - figure) / max(figure, 1) for key, figure in pairs]
        print(
            f"{policy}, {limits}: at most {max(errors):.1%} from the published waits; target {tolerance:.0%}"
        )
        met &= max(errors) <= tolerance
    return met


def compare(limits: str, more_nodes: int = 0) -> bool:
    print(f"\nRatio to EASY, limits {limits}, {more_nodes:+} nodes:  " + "  ".join(TARGETS))
    rows = []
    for trace in TRACES:
        ours, easy = (replay(trace, policy, limits, more_nodes) for policy in ("default", "easy"))
        rows.append([ours[key] / easy[key] for key in TARGETS])
        use = f"utilization {ours['utilization']:.1%} beside {easy['utilization']:.1%}"
        print(f"{trace:24}" + "".join(f"{ratio:8.2f}" for ratio in rows[-1]) + f"   {use}")
    means = list(map(statistics.geometric_mean, zip(*rows, strict=True)))
    print(f"{'geometric mean':24}" + "".join(f"{mean:8.3f}" for mean in means), flush=True)
    return all(mean <= target for mean, target in zip(means, TARGETS.values(), strict=True))


def main() -> int:
    if not FOLDER.exists():
        print("skipped: MUSTER_TEST_DATA names no folder with corpus/traces")
        return 0
    if sys.argv[1:]:
        for more_nodes in sys.argv[1:]:
            compare("rounded", int(more_nodes))
        return 0
    met = check_yardsticks() & compare("rounded")
    print(f"{'targets':24}" + "".join(f"{target:8.3f}" for target in TARGETS.values()))
    compare("3x")
    print(f"\nThe slowest replay took {max(durations):.1f} s; target {LONGEST_S} s")
    return 0 if met and max(durations) < LONGEST_S else 1


if __name__ == "__main__":
    sys.exit(main())
