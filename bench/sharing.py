"""Muster's policy beside EASY backfill, on three public traces of GPU clusters.

The traces are read from corpus/traces below MUSTER_TEST_DATA. Each is replayed five ways: whole, on 0.8 and
1.25 times as many nodes, and by halves. The policy's one constant for order, short_job_share, is chosen on
two traces, and the third is reported with that value, in turn. --quick replays only the default value.
"""

import argparse
import csv
import dataclasses
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from figures import Figure, conclude

TRACES = {"philly-2017-oct.csv": 83, "itp-cluster04.csv": 69, "itp-cluster02.csv": 12}
TARGETS = {"mean_wait_s": 0.35, "mean_wait_large_s": 0.75, "max_wait_s": 1.15}
WORST_LONGEST = 1.4
SHARES, DEFAULT_SHARE = (0.125, 0.25, 0.375, 0.5), 0.125
PUBLISHED = ["mean_wait_s", "p50_wait_s", "p99_wait_s", "mean_wait_large_s", "max_wait_s"]
YARDSTICKS = {
    "strict FIFO": ("fifo", "exact", 0.0),
    "EASY, exact": ("easy", "exact", 0.1),
    "EASY, limit": ("easy", "3x", 0.1),
}
FOLDER = Path(os.environ.get("MUSTER_TEST_DATA", "/nonexistent"), "corpus", "traces")
Ratios = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Run:
    trace: str
    way: str
    path: Path
    nodes: int


def runs_of(trace: str, scratch: Path) -> Iterator[Run]:
    path, nodes = FOLDER / trace, TRACES[trace]
    yield Run(trace, "whole", path, nodes)
    for factor in (0.8, 1.25):
        yield Run(trace, f"{factor} times the nodes", path, round(nodes * factor))
    heading, *rows = path.read_text().splitlines(keepends=True)
    for way, half in {"first half": rows[: len(rows) // 2], "second half": rows[len(rows) // 2 :]}.items():
        (scratch / f"{way} of {trace}").write_text("".join([heading, *half]))
        yield Run(trace, way, scratch / f"{way} of {trace}", nodes)


def as_one_user(run: Run, scratch: Path) -> Run:
    """Without fair share, which holds back the heaviest users on purpose."""
    path = scratch / f"one user's {run.path.name}"
    with run.path.open() as source, path.open("w") as target:
        writer = csv.DictWriter(target, ["submit_s", "duration_s", "gpus"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(csv.DictReader(source))
    return dataclasses.replace(run, path=path)


@functools.cache
def replay(run: Run, *options: str, config: str = "") -> Any:  # noqa: ANN401
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(config)
        file.flush()
        command = ["muster", "simulate", "--json", f"--nodes={run.nodes}", f"--config={file.name}", *options]
        return json.loads(subprocess.check_output([*command, run.path]))


def check_yardsticks() -> Iterator[Figure]:
    for row, (policy, limits, tolerance) in YARDSTICKS.items():
        errors = []
        for trace, nodes in TRACES.items():
            table = (FOLDER / "README.md").read_text().partition(f"### {trace}")[2]
            published = map(int, re.findall(rf"\| {row}[^|]*\|(.*)", table)[0].split("|")[: len(PUBLISHED)])
            ours = replay(
                Run(trace, "whole", FOLDER / trace, nodes), f"--policy={policy}", f"--limits={limits}"
            )
            pairs = zip(PUBLISHED, published, strict=True)
            errors += [abs(round(ours[key]) - figure) / max(figure, 1) for key, figure in pairs]
        yield Figure(f"{policy}, {limits}: distance from the published waits", max(errors), at_most=tolerance)


def ratios(runs: list[Run], share: float) -> list[Ratios]:
    def ratios_of(run: Run) -> Ratios:
        ours, easy = replay(run, config=f"short_job_share: {share}"), replay(run, "--policy=easy")
        # Waits of under a second are equal.
        return {key: max(ours[key], 1) / max(easy[key], 1) for key in TARGETS}

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(ratios_of, runs))


def means(rows: list[Ratios]) -> Ratios:
    return {key: statistics.geometric_mean(row[key] for row in rows) for key in TARGETS}


def choose_share(runs: list[Run]) -> float:
    """The least mean wait that keeps the longest wait within its target, or else the least longest."""

    def cost(share: float) -> tuple[float, float]:
        mean = means(ratios(runs, share))
        return max(mean["max_wait_s"], TARGETS["max_wait_s"]), mean["mean_wait_s"]

    return min(SHARES, key=cost)


def show(title: str, runs: list[Run], rows: list[Ratios]) -> None:
    print(f"\n{title}:  " + "  ".join(TARGETS))
    for name, row in [*zip((run.way for run in runs), rows, strict=True), ("geometric mean", means(rows))]:
        print(f"  {name:24}" + "".join(f"{ratio:8.2f}" for ratio in row.values()), flush=True)


def judge(title: str, rows: list[Ratios]) -> Iterator[Figure]:
    for key, mean in means(rows).items():
        yield Figure(f"{title}: {key} over EASY's", mean, at_most=TARGETS[key])
    yield Figure(
        f"{title}: the worst run's max_wait_s", max(row["max_wait_s"] for row in rows), at_most=WORST_LONGEST
    )


def check_expected_starts(run: Run) -> Iterator[Figure]:
    learnt, limits = (
        replay(run, "--expected-starts", config=f"learn_run_times: {learns}")["expected_starts"]
        for learns in ("true", "false")
    )
    print(f"{run.trace}: learnt {learnt}, by limits {limits}")
    yield Figure(
        f"{run.trace}: hours by which an expected start is off",
        learnt["p50_error_s"] / 3600,
        "by time limits",
        limits["p50_error_s"] / 3600,
        at_most=1,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    is_quick = parser.parse_args().quick
    if not FOLDER.exists():
        print("skipped: MUSTER_TEST_DATA names no folder with corpus/traces")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        runs = {trace: list(runs_of(trace, Path(scratch))) for trace in TRACES}
        by_default: list[Ratios] = []
        held_out: list[Ratios] = []
        figures: list[Figure] = []
        for trace, own in runs.items():
            by_default += ratios(own, DEFAULT_SHARE)
            show(f"{trace}, by default", own, ratios(own, DEFAULT_SHARE))
        figures += judge("by default", by_default)
        if is_quick:
            return conclude("sharing", figures)
        for trace, own in runs.items():
            share = choose_share([run for other in runs if other != trace for run in runs[other]])
            held_out += ratios(own, share)
            show(f"{trace}, with the {share} that the others chose", own, ratios(own, share))
        figures += judge("held out", held_out)
        alone = [as_one_user(run, Path(scratch)) for run in runs["philly-2017-oct.csv"]]
        show("philly-2017-oct.csv as one user's, by default", alone, ratios(alone, DEFAULT_SHARE))
        for own in runs.values():
            figures += check_expected_starts(own[0])
        return conclude("sharing", [*figures, *check_yardsticks()])


if __name__ == "__main__":
    sys.exit(main())
