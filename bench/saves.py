"""Interrupts four unmodified trainings at random moments, on hosts that share no files. It needs root.

Every run must end with the weights of an undisturbed one, and `muster pull` must bring them. No restart may
lose a checkpoint that had been finished for 2 s and a margin. One attempt may fail on a torn checkpoint, if
Muster then says that it is going back.
"""

import argparse
import contextlib
import dataclasses
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from figures import Figure, conclude
from lab import Lab
from peer_hosts import CREDENTIALS, bucket_command, bucket_config, make_bucket
from trainings import (
    HOSTS,
    LAB_CONFIG,
    SHARED_CONFIG,
    TRAININGS,
    Interruption,
    MissError,
    Outcome,
    Program,
    Run,
    Way,
    undisturbed_weights,
)

INTERRUPTIONS_PER_RUN = 10
# More than a run can take between its interruptions. The rest are quick, as they have no pause.
STEPS = 60
# Some of these miss, since a time limit can come before the first checkpoint.
SHARE_AIMED_AT_WRITES = 0.4
STORES = {"disk": "", "directory": "file_store: /srv/store\n", "bucket": bucket_config("/srv/credentials")}


@dataclasses.dataclass
class Results:
    interruptions: list[Interruption] = dataclasses.field(default_factory=list)
    runs: int = 0
    wrong_runs: int = 0


def make_plan(count: int, chance: random.Random) -> list[Interruption]:
    """Has the five ways equally often. Each round's requeue and new job also reset the restart back-off."""
    ways: list[Way] = []
    while len(ways) < count:
        groups = [[Way.KILL], [Way.PREEMPTION], [Way.LOST_NODE], [Way.REQUEUE, Way.TIME_LIMIT]]
        chance.shuffle(groups)
        ways += [way for group in groups for way in group]
    aimed = chance.sample(range(count), round(count * SHARE_AIMED_AT_WRITES))
    return [Interruption(way, aims_at_write=index in aimed) for index, way in enumerate(ways[:count])]


def find_miss(run: Run, plan: list[Interruption], expected_weights: str) -> str | None:
    try:
        run.start()
        run.interrupt(plan)
        return None if run.finish() == expected_weights else "its weights differ from an undisturbed run's"
    # The harness asserts that each command succeeds, and a hang shows as a timeout.
    except (MissError, AssertionError, TimeoutError, subprocess.TimeoutExpired) as error:
        return str(error)


@contextlib.contextmanager
def file_store(lab: Lab, kind: str) -> Iterator[None]:
    (lab.srv / "store").mkdir()
    (lab.srv / "credentials").write_text(CREDENTIALS)
    with contextlib.ExitStack() as stack:
        if kind == "bucket":
            within = ["nsenter", f"--net=/run/netns/{lab.namespace('scheduler')}"]
            server = subprocess.Popen([*within, *bucket_command(lab.dir)], stderr=subprocess.DEVNULL)
            stack.callback(server.wait)
            stack.callback(server.kill)
            make_bucket(within)
        yield


def exercise(program: Program, count: int, args: argparse.Namespace) -> Results:
    """Interrupts one program `count` times. A lab's names come from the pid, so each needs a process."""
    chance = random.Random(f"{args.seed} {program.name}")
    results = Results()
    config = LAB_CONFIG + (SHARED_CONFIG if args.shared else "") + STORES[args.store]
    # The lab's users could not reach a directory in root's home.
    with (
        tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as directory,
        Lab(Path(directory), HOSTS, config) as lab,
        file_store(lab, args.store),
    ):
        try:
            expected_weights = undisturbed_weights(lab, program, STEPS, args.shared)
        except MissError as error:
            print(f"{program.name}, undisturbed: {error}", flush=True)
            return Results(runs=1, wrong_runs=1)
        while (left := count - len(results.interruptions)) > 0:
            results.runs += 1
            name = f"{program.name}-{results.runs}"
            options = {"shared": args.shared, "torchrun": results.runs % 2 == 0, "margin": args.margin}
            run = Run(lab, program, STEPS, seed=chance.random(), **options)
            miss = find_miss(run, make_plan(min(left, INTERRUPTIONS_PER_RUN), chance), expected_weights)
            results.interruptions += run.interruptions
            print(f"{name}, interrupted {len(run.interruptions)} times: {miss or 'right'}", flush=True)
            if miss:
                results.wrong_runs += 1
                run.keep_details(args.details / name)
                print(f"  details are in {args.details / name}", flush=True)
            run.remove()
            if not run.interruptions:
                break
    return results


def print_table(title: str, groups: dict[str, list[Interruption]]) -> None:
    columns = ["interruptions", "during a write", *(outcome.value for outcome in Outcome)]
    print(f"\n{title:14}", *columns, sep="  ")
    for name, group in groups.items():
        outcomes = Counter(each.outcome for each in group)
        counts = [len(group), sum(each.hit_write for each in group), *(outcomes[each] for each in Outcome)]
        cells = [f"{count:{len(column)}}" for count, column in zip(counts, columns, strict=True)]
        print(f"{name:14}", *cells, sep="  ")


def report(results: dict[str, Results], args: argparse.Namespace) -> int:
    everything = [each for result in results.values() for each in result.interruptions]
    print_table("program", {name: result.interruptions for name, result in results.items()})
    print_table("way", {way.value: [each for each in everything if each.way is way] for way in Way})
    print()
    share_in_writes = sum(each.hit_write for each in everything) / max(1, len(everything))
    figures = [
        Figure("interruptions", len(everything), at_least=args.interruptions),
        Figure("share of them during a write", share_in_writes, at_least=0.25),
        Figure("runs", sum(result.runs for result in results.values())),
        Figure("wrong runs", sum(result.wrong_runs for result in results.values()), at_most=0),
    ]
    return conclude("saves-shared" if args.shared else "saves", figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interruptions", type=int, default=200, help="of all programs together")
    parser.add_argument("--programs", nargs="+", choices=list(TRAININGS), default=list(TRAININGS))
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**6), help="of ways and moments")
    parser.add_argument("--margin", type=float, default=1, help="the seconds that a save may take")
    parser.add_argument("--parallel", type=int, default=len(TRAININGS), help="programs that run at once")
    parser.add_argument(
        "--shared", action="store_true", help="train on a shared disk, where a torn checkpoint is fatal"
    )
    parser.add_argument("--store", choices=list(STORES), default="disk", help="the kind of file store")
    args = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    print(f"seed {args.seed}, margin {args.margin} s", flush=True)
    args.details = Path(tempfile.mkdtemp(prefix="muster-saves-", dir="/var/tmp"))
    began = time.monotonic()
    with ProcessPoolExecutor(args.parallel) as pool:
        tasks = {}
        for index, name in enumerate(args.programs):
            count = len(range(index, args.interruptions, len(args.programs)))
            tasks[name] = pool.submit(exercise, TRAININGS[name], count, args)
        results = {name: task.result() for name, task in tasks.items()}
    print(f"it took {(time.monotonic() - began) / 60:.1f} minutes")
    if not any(args.details.iterdir()):
        args.details.rmdir()
    return report(results, args)


if __name__ == "__main__":
    sys.exit(main())
