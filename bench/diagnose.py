"""Injects faults into real 4-rank PyTorch jobs, and counts the right verdicts. It needs root."""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fault_cluster import CONTROLS, FAULTS, RANKS, FaultCluster
from testbed import Testbed, find_muster, scratch_dir

ROUNDS, CLUSTERS = 10, 3
TARGET, TARGET_CORES = 0.95, 0.01


def run_share(trials: list[tuple[str, int]]) -> list[tuple[str, str]]:
    with scratch_dir() as scratch, FaultCluster(scratch, find_muster().parent) as cluster:
        assert isinstance(cluster, FaultCluster)
        return [(kind, cluster.try_out(kind, rank)) for kind, rank in trials]


def cost_of_watching() -> float:
    """In cores: all that an agent uses beside a job of eight ranks."""
    with scratch_dir() as scratch, Testbed(scratch, find_muster().parent, 1) as bed:
        bed.muster("submit", "--procs", 8, "--", sys.executable, "-c", "import time; time.sleep(600)")

        def used_s() -> float:
            threads = Path(f"/proc/{bed.daemons['h0'].pid}/task").glob("*/schedstat")
            return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

        time.sleep(6)
        before = used_s()
        time.sleep(30)
        return (used_s() - before) / 30


def main() -> int:
    rounds = int(sys.argv[1]) if sys.argv[1:] else ROUNDS
    trials = [(kind, random.randrange(RANKS)) for kind in [*FAULTS] * rounds + CONTROLS * max(rounds // 3, 1)]
    random.shuffle(trials)
    with ProcessPoolExecutor(CLUSTERS) as pool:
        outcomes = [
            each
            for share in pool.map(run_share, [trials[at::CLUSTERS] for at in range(CLUSTERS)])
            for each in share
        ]
    right = Counter(kind for kind, mistake in outcomes if not mistake)
    for kind, count in sorted(Counter(kind for kind, _ in trials).items()):
        print(f"{kind:24}{right[kind]:3} of {count}")
    print(*(mistake for _, mistake in outcomes if mistake), sep="\n")
    share = sum(right[kind] for kind in FAULTS) / (rounds * len(FAULTS))
    alarms = sum(kind in CONTROLS and bool(mistake) for kind, mistake in outcomes)
    cores = cost_of_watching()
    print(f"{share:.1%} right (target: {TARGET:.0%}), and {alarms} false alarms (target: none)")
    print(f"An agent that watches eight ranks uses {cores:.2%} of a core (target: under {TARGET_CORES:.0%})")
    return 0 if share >= TARGET and alarms == 0 and cores < TARGET_CORES else 1


if __name__ == "__main__":
    sys.exit(main())
