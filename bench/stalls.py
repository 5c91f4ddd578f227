"""Times another client's longest wait during each costly request, at the limits.

The cluster has 500 busy stand-in nodes, 100,000 waiting jobs and an array of 100,000 elements with records of
their own. The other client reads and writes by turns.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from figures import Figure, conclude
from load import StandIns, call, submit_many
from scale import SHAPES, spec_of
from testbed import local_cluster

NODES, CONSOLES = 500, 100
LONGEST_MS, TIMES_USUAL = 50, 20
Work = Callable[[], object]


def time_other_client(work: Work, job: str) -> tuple[list[float], float]:
    """Its waits in ms, and the seconds that `work` took in a process of its own."""
    worker = multiprocessing.get_context("fork").Process(target=work)
    begun = time.perf_counter()
    worker.start()
    waits: list[float] = []
    while worker.is_alive():
        start = time.perf_counter()
        call("UpdateJob", job=job, priority=-(len(waits) % 4)) if len(waits) % 2 else call("GetCluster")
        waits.append(1000 * (time.perf_counter() - start))
        time.sleep(0.005)
    if worker.exitcode != 0:
        sys.exit("a request failed")
    return waits, time.perf_counter() - begun


def command(*args: str) -> Work:
    return lambda: subprocess.run(["muster", *args], check=True, capture_output=True)


def then_wait(work: Work, seconds: float) -> Work:
    """For a request that is answered before all its work is done."""

    def both() -> None:
        work()
        time.sleep(seconds)

    return both


def at_once(count: int, work: Work) -> Work:
    return lambda: list(ThreadPoolExecutor(count).map(lambda _: work(), range(count)))


def submit(*options: str) -> str:
    return subprocess.check_output(
        ["muster", "submit", *options, "--", "sleep"], text=True, stderr=subprocess.DEVNULL
    ).strip()


def on_running_jobs(scratch: Path) -> Iterator[tuple[str, Work]]:
    """It needs the stand-in nodes free."""
    yield "a gang of 4,000 replicas", command("run", "--replicas", "4000", "--gpus", "1", "--", "true")
    on_real_node = ["run", "--nodelist", "node-0", "--chdir", str(scratch)]
    prints = "seq -f 'step=%.0f loss=0.5' 2000000"
    yield "a log of 2,000,000 lines", command(*on_real_node, "--name", "log", "--", "sh", "-c", prints)
    yield "reading it", command("logs", "log")
    yield "a tail of 1,000,000 lines", command("logs", "log", "--tail", "1000000")
    yield "its metrics", command("metrics", "log", "loss")
    steps = "for n in $(seq 999); do muster exec $MUSTER_JOB_ID -- sleep 10 & sleep 0.01; done; wait"
    yield "1,000 steps at once", command(*on_real_node, "--", "sh", "-c", steps)
    writes = 'cd "$MUSTER_OUTPUT_DIR"; seq 199000 | xargs touch'
    yield (
        "a save of 200,000 files",
        command(*on_real_node, "--store-files", "--name", "save", "--", "sh", "-c", writes),
    )
    yield "pulling them", command("pull", "save", str(scratch / "pulled"))
    yield (
        "256 secrets of 64 KiB",
        lambda: [call("SetSecret", name=f"S{n}", value="x" * 65536) for n in range(256)],
    )
    yield "1,000 tokens", lambda: [call("CreateToken", user="daemon") for _ in range(1000)]


def on_a_full_queue(last: str) -> Iterator[tuple[str, Work]]:
    yield "show", command("show", last)
    yield "8 explains at once", at_once(8, command("explain", last))
    yield "queue", command("queue")
    yield "a page of 1,000 jobs in JSON", lambda: call("ListJobs")
    yield "a search for 10,000 rows", lambda: call("SearchJobs", limit=10_000, order="name")
    yield (
        f"{CONSOLES} consoles searching",
        at_once(CONSOLES, lambda: call("SearchJobs", text="project3 waiting")),
    )
    yield f"{CONSOLES} consoles' overviews", at_once(CONSOLES, lambda: call("GetOverview"))
    yield "nodes", lambda: call("ListNodes")
    yield "shares", command("shares")
    yield "queues", command("queues")
    yield "usage", command("usage")
    yield "a page of events", lambda: call("Watch", after=int(call("GetCluster")["last_event"]) - 2000)
    variables = {f"VARIABLE_{number}": "x" * 80 for number in range(9000)}
    large = {"spec": spec_of(0), "payload": {"environment": variables}}
    yield "a trial submission of 1 MB", lambda: call("TestJob", **large)
    yield "a submission of 1 MB", lambda: call("SubmitJob", **large)
    yield "reload", command("admin", "reload")
    yield "draining a node", command("node", "drain", "gpu0001")
    yield (
        "a reservation",
        lambda: call(
            "CreateReservation",
            name="work",
            nodes=["gpu0002"],
            start_after_s=86400,
            duration_s=60,
            maintenance=True,
        ),
    )
    yield "removing it", lambda: call("RemoveReservation", name="work")


def on_an_array(size: int) -> Iterator[tuple[str, Work]]:
    array = submit("--hold", "--array", f"0-{size - 1}")
    list(ThreadPoolExecutor(64).map(lambda index: call("CancelJob", job=f"{array}_{index}"), range(size)))
    yield "requeueing an array", command("requeue", "--hold", array)
    yield (
        "cancelling it",
        lambda: (
            command("cancel", array)(),
            subprocess.run(["muster", "wait", array], check=False, capture_output=True),
        ),
    )
    yield "removing the array", command("rm", array)


def on_many_jobs_at_once(count: int) -> Iterator[tuple[str, Work]]:
    token = call("CreateToken", user="nobody")["token"]
    first = submit("--hold")
    submit_many(count - 1, spec_of(0) | {"dependency": f"afterany:{first}"}, token=token)
    yield (
        "the end of a job on which all of a user's depend",
        then_wait(command("cancel", first), count / 10_000),
    )
    for action in ["disable", "enable", "remove"]:
        yield f"`admin user {action}`", then_wait(command("admin", "user", action, "nobody"), count / 10_000)
    yield "a page of finished jobs", lambda: call("ListJobs", all=True, states=["CANCELLED"])
    yield "a listing that matches nothing", lambda: call("ListJobs", all=True, project="none")
    yield "a search of finished jobs", lambda: call("SearchJobs", finished=True, text="project3")


def on_stored_data(scratch: Path) -> Iterator[tuple[str, Work]]:
    tree = scratch / "tree"
    for directory in range(199):
        (tree / str(directory)).mkdir(parents=True)
        for name in range(1000):
            (tree / str(directory) / str(name)).write_text(str(name))
    with contextlib.chdir(tree):
        yield "a snapshot of 200,000 files", lambda: submit("--sync", "--hold", "--name", "large")
    yield "listing its files", command("pull", "--code", "--list", "large")
    yield "storage", command("storage")
    search = {"max_trials": 10_000, "parallel": 1000, "minimize": "loss"}
    parameters = {f"p{number}": {"min": 0.0, "max": 1.0} for number in range(64)}
    (scratch / "search.json").write_text(
        json.dumps(
            {
                "name": "search",
                "command": ["sleep", *(f"{{{{{name}}}}}" for name in parameters)],
                "gpus": 8,
                "tune": search | {"parameters": parameters},
            }
        )
    )
    yield (
        "an experiment of 1,000 trials at once",
        then_wait(command("tune", "submit", str(scratch / "search.json")), 10),
    )
    yield "showing it", command("tune", "show", "search")
    yield "stopping it", then_wait(command("tune", "stop", "search"), 2)
    yield "removing it", command("tune", "rm", "search")
    yield "a backup", command("admin", "backup", str(scratch / "backup"))
    yield "a check", command("admin", "check")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    jobs = parser.parse_args().jobs
    figures = []
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(local_cluster(config="max_jobs_per_user: 300000\n", cancels=False))
        stack.enter_context(StandIns(NODES))
        own = submit("--hold")

        def measure(*groups: Iterable[tuple[str, Work]]) -> None:
            usual = statistics.median(time_other_client(lambda: time.sleep(2), own)[0])
            bound = max(LONGEST_MS, TIMES_USUAL * usual)
            print(f"its usual wait is {usual:.1f} ms")
            for name, work in itertools.chain(*groups):
                waits, seconds = time_other_client(work, own)
                figures.append(Figure(f"ms, during {name} ({seconds:.1f} s)", max(waits), at_most=bound))

        measure(on_running_jobs(scratch))
        submit_many(NODES, {"roles": [{"command": ["sleep"], "gpus": 8}], "time_limit_s": 3600})
        for shape in range(SHAPES):
            submit_many(jobs // SHAPES, spec_of(shape))
        measure(
            [("the periodic tasks", lambda: time.sleep(20))],
            on_a_full_queue(submit("-N", "12", "--gpus", "8", "--time", "30d")),
            on_an_array(jobs),
            on_many_jobs_at_once(jobs),
            on_stored_data(scratch),
        )
    return conclude("stalls", figures)


if __name__ == "__main__":
    sys.exit(main())
