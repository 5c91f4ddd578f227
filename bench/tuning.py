"""How well the algorithms search beside Optuna's, how long trials wait for them, and what ASHA saves.

With an argument, only that part runs: regret, turnover or asha.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import optuna_peer
from objectives import OBJECTIVES
from testbed import find_muster, local_cluster

ROOT = Path(__file__).resolve().parent.parent
SEEDS, TRIALS = 20, 100
TRIVIAL_TRIALS, AT_ONCE, ROUNDS = 200, 4, 5


def own_regret(algorithm: str, name: str, seed: int, trials: int) -> float:
    objective = OBJECTIVES[name]
    program = find_muster().parent.parent / "bench" / "muster-sampler"
    command = [str(program), algorithm, str(seed), *(str(bound) for axis in objective.box for bound in axis)]
    best = math.inf
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sampler:
        assert sampler.stdin
        assert sampler.stdout
        for _ in range(trials):
            loss = objective.function(list(map(float, sampler.stdout.readline().split())))
            best = min(best, loss)
            print(repr(loss), file=sampler.stdin, flush=True)
        sampler.kill()
    return best - objective.minimum


def medians(regret: Callable[..., float], algorithm: str) -> list[float]:
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [
            pool.map(partial(regret, algorithm, name, trials=TRIALS), range(SEEDS)) for name in OBJECTIVES
        ]
        return list(map(statistics.median, runs))


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare_regret() -> bool:
    print(f"Median regret of {SEEDS} seeds after {TRIALS} trials")
    random = medians(own_regret, "random")
    all_met = True
    for algorithm in ["tpe", "multivariate-tpe", "cmaes", "gp"]:
        ours, theirs = medians(own_regret, algorithm), medians(optuna_peer.regret, algorithm)
        ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
        print(f"\n{algorithm:20}{'Muster':>10}{'Optuna':>10}{'ratio':>10}{'random':>10}")
        for name, *numbers in zip(OBJECTIVES, ours, theirs, ratios, random, strict=True):
            print(f"{name:20}" + "".join(f"{number:10.3g}" for number in numbers))
        no_worse, far_worse = sum(ratio <= 1 for ratio in ratios), sum(ratio > 2 for ratio in ratios)
        over_random = statistics.geometric_mean(own / other for own, other in zip(ours, random, strict=True))
        met = 2 * no_worse >= len(ratios) and far_worse <= 1 and over_random < 1
        print(
            f"no worse on {no_worse} of {len(ratios)}, over twice on {far_worse}; geometric means: "
            f"{statistics.geometric_mean(ratios):.2g} of Optuna's, {over_random:.2g} of random's:",
            verdict(met),
            flush=True,
        )
        all_met &= met
    return all_met


def muster(*args: object) -> str:
    return subprocess.run(
        ["muster", *map(str, args)], check=True, capture_output=True, text=True, cwd=ROOT
    ).stdout.strip()


def seconds_of(family: list[str], *options: object) -> float:
    start = time.perf_counter()
    muster(*family, "wait", muster(*family, "submit", *options))
    return time.perf_counter() - start


def compare_turnover() -> bool:
    array = ["--array", f"1-{TRIVIAL_TRIALS}%{AT_ONCE}", "--", "echo", "loss=0.5", "y=0.5"]
    search = ["--parameter", "x={min: 0, max: 1}", "--parameter", "y={min: 0, max: 1}", "--minimize", "loss"]
    search += [
        f"--max-trials={TRIVIAL_TRIALS}",
        f"--parallel={AT_ONCE}",
        "--",
        "echo",
        "loss={{x}}",
        "y={{y}}",
    ]
    times: dict[str, list[float]] = {
        name: [] for name in ["array", "random", "multivariate-tpe", "cmaes", "gp"]
    }
    with local_cluster("--cpus", str(AT_ONCE)):
        for _ in range(ROUNDS):
            for name, taken in times.items():
                taken.append(
                    seconds_of([], *array)
                    if name == "array"
                    else seconds_of(["tune"], "--algorithm", name, *search)
                )
    floor = statistics.median(times.pop("array"))
    print(
        f"\n{TRIVIAL_TRIALS} trivial jobs, {AT_ONCE} at a time, median of {ROUNDS}: {floor:.2f} s as an array"
    )
    ratios = {name: statistics.median(taken) / floor for name, taken in times.items()}
    for name, ratio in ratios.items():
        print(f"as trials of {name}: ratio {ratio:.2f}, target 2: {verdict(ratio < 2)}")
    return max(ratios.values()) < 2


def train(*options: str) -> tuple[float, int, float]:
    """Returns the CPU time, the epochs and the best accuracy."""
    experiment = muster("tune", "submit", "--algorithm=random", "--seed=0", *options, "examples/tune.yaml")
    muster("tune", "wait", experiment)
    trials: list[Any] = json.loads(muster("tune", "show", "--json", experiment))["trials"]
    jobs = [json.loads(muster("show", "--json", trial["job"])) for trial in trials]
    cpu_ms = sum(job["replicas"][0]["usage"]["cpu_ms"] for job in jobs)
    return cpu_ms / 1000, sum(int(trial["metrics"]["epoch"]) for trial in trials), trials[0]["score"]


def measure_asha() -> bool:
    with local_cluster("--cpus", "2"):
        whole, stopped = train("--early-stopping=none"), train()
    print("\nThe same random trials of examples/tune.yaml")
    for name, (cpu_s, epochs, accuracy) in {"to their end": whole, "with ASHA": stopped}.items():
        print(f"{name:13}{cpu_s:6.0f} s of CPU{epochs:5} epochs, best accuracy {accuracy:.4f}")
    cpu_saved, epochs_saved = 1 - stopped[0] / whole[0], 1 - stopped[1] / whole[1]
    print(f"ASHA saves {cpu_saved:.0%} of the CPU time and {epochs_saved:.0%} of the epochs")
    return stopped[0] < whole[0]


def main() -> int:
    parts = {"regret": compare_regret, "turnover": compare_turnover, "asha": measure_asha}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(f"the parts are: {', '.join(parts)}")
    results = [parts[name]() for name in sys.argv[1:] or parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
