"""Population-based training beside random search, with as many epochs, on examples/population.yaml.

Each method's result is the accuracy, on images that neither has used, of the model that it would pick.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from figures import Figure, conclude
from testbed import local_cluster

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SEEDS = range(1, 6)
# Eight whole trainings, each with its best epoch, for the population's eight members.
RANDOM = [
    "--algorithm=random",
    "--parameter=epochs=20",
    "--max-trials=8",
    "--score=best",
    "--sync",
    "--store-files",
]


def muster(*args: object) -> str:
    return subprocess.check_output(["muster", *map(str, args)], text=True, cwd=EXAMPLES).strip()


def search(*options: str) -> tuple[float, int, float]:
    """Gives the error in percent, the epochs and the seconds of CPU."""
    experiment = muster("tune", "submit", *options, "population.yaml")
    muster("tune", "wait", experiment)
    shown = json.loads(muster("tune", "show", "--json", experiment))
    jobs = [json.loads(muster("show", "--json", trial["job"])) for trial in shown["trials"]]
    series = {
        each["name"]: each["points"] for each in json.loads(muster("metrics", "--json", shown["best"]["job"]))
    }
    picked = max(
        at for at, point in enumerate(series["accuracy"]) if point["value"] == shown["best"]["score"]
    )
    epochs = sum(metric["count"] for job in jobs for metric in job["metrics"] if metric["name"] == "accuracy")
    cpu_s = sum(job["replicas"][0]["usage"]["cpu_ms"] for job in jobs) / 1000
    return 100 * (1 - series["held_out"][picked]["value"]), epochs, cpu_s


def main() -> int:
    with local_cluster("--cpus", "2"):
        runs = [(search(f"--seed={seed}"), search(f"--seed={seed}", *RANDOM)) for seed in SEEDS]
    figures = [
        Figure(f"error with seed {seed}, %", ours[0], "random", theirs[0])
        for seed, (ours, theirs) in zip(SEEDS, runs, strict=True)
    ]
    for at, (name, bound) in enumerate([("mean error, %", 0.999), ("epochs", 1), ("CPU, s", None)]):
        own, other = (statistics.mean(run[side][at] for run in runs) for side in (0, 1))
        figures.append(Figure(name, own, "random", other, at_most=bound))
    return conclude("population", figures)


if __name__ == "__main__":
    sys.exit(main())
