"""The limits of docs/limits.md that a user's work can grow to, each with that work.

Each function prepares for a size in the current directory, and returns the work to measure.
"""

import dataclasses
import json
import random
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from load import call, is_idle, submit_many
from testbed import wait_until

Work = Callable[[], object]
Prepare = Callable[[int], Work]
KIB, MIB = 1 << 10, 1 << 20
HELD = {"roles": [{"command": ["true"]}], "hold": True}


@dataclasses.dataclass(frozen=True)
class Limit:
    most: int
    name: str
    prepare: Prepare
    # For `muster up`.
    options: tuple[str, ...]
    stand_ins: int


LIMITS: list[Limit] = []


def limit(most: int, name: str, *options: str, stand_ins: int = 0) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        LIMITS.append(Limit(most, name, prepare, options, stand_ins))
        return prepare

    return register


def muster(*args: object) -> None:
    done = subprocess.run(
        ["muster", *map(str, args)], check=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-2000:])


def commands(*lines: list[object] | Work) -> Work:
    """Each line has the arguments of `muster`, or is other work."""

    def work() -> None:
        for line in lines:
            if isinstance(line, list):
                muster(*line)
            else:
                line()

    return work


def write(name: str, lines: Iterable[str]) -> str:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("w") as file:
        file.writelines(lines)
    return name


def spec(**keys: object) -> str:
    return write("job.json", [json.dumps({"command": ["true"], **keys})])


def write_files(count: int, text: str = "") -> None:
    for number in range(count):
        write(f"{number % 100}/{number}.py", [f"{number}\n{text}"])


def for_each(count: int, request: Callable[[int], object]) -> Work:
    return lambda: list(ThreadPoolExecutor(8).map(request, range(count)))


def run_and_show(*args: object) -> Work:
    return commands(["run", *args], ["show", 1])


@limit(32, "roles", stand_ins=4)
def roles(size: int) -> Work:
    return run_and_show(spec(roles=[{"name": f"role{number}", "gpus": 1} for number in range(size)]))


@limit(4096, "replicas", stand_ins=512)
def replicas(size: int) -> Work:
    return run_and_show("--replicas", size, "--gpus", 1, "--", "true")


@limit(16_384, "processes", stand_ins=512)
def processes(size: int) -> Work:
    return run_and_show("--nodes", size // 32, "--procs", 32, "--gpus", 8, "--", "true")


@limit(256, "processes of one replica", "--cpus", "256")
def processes_of_a_replica(size: int) -> Work:
    return run_and_show("--procs", size, "--", "echo", "ran")


@limit(8192, "names in a list of nodes", stand_ins=512)
def node_list(size: int) -> Work:
    names = ",".join(f"gpu{1 + 2 * number % 512:04}" for number in range(size))
    return run_and_show("--exclude", names, "--gpus", 1, "--", "true")


@limit(128 * KIB - 1, "bytes of an argument")
def argument(size: int) -> Work:
    return run_and_show("--", "echo", "x" * size)


@limit(MIB, "bytes of a script")
def script(size: int) -> Work:
    return run_and_show(write("job.sh", ["#!/bin/sh\n", *[": $nothing\n"] * (size // 11 - 1)]))


@limit(1000, "#SBATCH lines")
def sbatch_lines(size: int) -> Work:
    lines = [f"#SBATCH --comment={number}\n" for number in range(size)]
    return run_and_show(write("job.sh", ["#!/bin/sh\n", *lines, "true\n"]))


@limit(MIB, "bytes of an inherited environment")
def environment(size: int) -> Work:
    variables = {f"V{number:07}": "x" * 20 for number in range(size // 40)}
    request = {"spec": {"roles": [{"command": ["/bin/true"]}]}, "payload": {"environment": variables}}
    return commands(lambda: call("SubmitJob", **request), ["wait", 1])


@limit(100_000, "values in YAML")
def yaml_values(size: int) -> Work:
    return commands(
        ["submit", "--dry-run", write("job.yaml", ["command: [true", ", a" * (size // 2), "]\n"])]
    )


@limit(1000, "signals")
def signals(size: int) -> Work:
    muster("submit", "--", "sleep", 3600)
    muster("wait", "--until", "running", 1)
    return for_each(size, lambda _: call("SignalJob", job="1", signal=18))


@limit(100_000, "elements of an array", stand_ins=16)
def array(size: int) -> Work:
    return commands(["submit", "--array", f"1-{size}", "--gpus", 1, "--", "true"], ["wait", 1], ["show", 1])


@limit(100_000, "unfinished jobs of a user", stand_ins=1)
def unfinished_jobs(size: int) -> Work:
    return commands(lambda: submit_many(size, HELD), ["queue"])


@limit(1000, "jobs in a dependency", stand_ins=16)
def dependency(size: int) -> Work:
    submit_many(size, {"roles": [{"command": ["true"], "gpus": 1}], "hold": True})
    awaited = ":".join(map(str, range(1, size + 1)))
    submit = ["submit", "--gpus", 1, "--dependency", f"afterok:{awaited}", "--", "true"]
    return commands(submit, ["release", *range(1, size + 1)], ["wait", size + 1])


@limit(1000, "steps at once")
def steps(size: int) -> Work:
    starts = f"for n in $(seq {size - 1}); do muster exec $MUSTER_JOB_ID -- flock -s gate true & done"
    count = f'until [ "$(grep -c ":$(stat -c %i gate) " /proc/locks)" -ge {size} ]; do sleep 0.2; done'
    return run_and_show("--", "sh", "-c", f"exec 9> gate; flock 9; {starts}; {count}; flock -u 9; wait")


@limit(512 * MIB, "bytes of a snapshot", "--unshared")
def snapshot_bytes(size: int) -> Work:
    for number in range(size // MIB - 1):
        Path(str(number)).write_bytes(random.randbytes(MIB))
    return commands(["run", "--", "true"])


@limit(200_000, "files of a snapshot", "--unshared")
def snapshot_files(size: int) -> Work:
    write_files(size - 100)
    return commands(["run", "--", "true"])


@limit(100, "levels of directories", "--unshared")
def levels(size: int) -> Work:
    for depth in range(size):
        write("d/" * depth + "file", [str(depth)])
    return commands(["run", "--", "true"])


@limit(200_000, "files of results", "--unshared")
def result_files(size: int) -> Work:
    write("code", [])
    writes = f"for n in range({size - 10}): open(f'out{{n}}', 'w').write(str(n))"
    return commands(["run", "--", "python3", "-c", writes], ["pull", 1, "../pulled"])


@limit(1000, "stored data sets")
def data_sets(size: int) -> Work:
    write("data/file", ["text"])
    return commands(for_each(size, lambda n: muster("data", "put", f"set{n}", "data")), ["data", "list"])


@limit(100, "metrics, of 10,000 values each")
def metrics(size: int) -> Work:
    line = " ".join(f"metric{number}={{0}}" for number in range(size)) + "\n"
    return commands(["run", "--", "cat", write("log", map(line.format, range(10_000)))], ["metrics", 1])


@limit(64 * KIB, "bytes of a line with metrics")
def metric_line(size: int) -> Work:
    log = write("log", ["loss=0.5 " * (size // 9) + "\n"] * 200)
    return commands(["run", "--", "cat", log], ["metrics", 1])


@limit(MIB, "bytes of a line that is shown")
def long_line(size: int) -> Work:
    return commands(["run", "--", "cat", write("log", ["x" * (size - 1) + "\n"] * 50)], ["logs", 1])


@limit(1_000_000, "lines of a tail")
def tail(size: int) -> Work:
    muster("run", "--", "seq", 2_000_000)
    return commands(["logs", 1, "--tail", size])


def experiment(trials: int, parallel: int, parameters: dict[str, object]) -> Work:
    search = {"max_trials": trials, "parallel": parallel, "minimize": "loss", "max_failed": trials}
    file = spec(
        command=["true", *(f"{{{{{name}}}}}" for name in parameters)],
        gpus=1,
        tune=search | {"parameters": parameters, "algorithm": "random"},
    )

    def work() -> None:
        muster("tune", "submit", file)
        wait_until(lambda: call("GetExperiment", experiment="1", wait_ms=1000).get("ended_at"))
        muster("tune", "show", 1, "--csv")

    return work


@limit(10_000, "trials", stand_ins=16)
def trials(size: int) -> Work:
    return experiment(size, 16, {"x": {"min": 0.0, "max": 1.0}})


@limit(64, "parameters", stand_ins=16)
def parameters(size: int) -> Work:
    return experiment(200, 16, {f"x{number}": {"min": 0.0, "max": 1.0} for number in range(size)})


@limit(1000, "choices of a parameter", stand_ins=16)
def choices(size: int) -> Work:
    return experiment(200, 16, {"x": [f"choice-{number:0100}" for number in range(size)]})


@limit(1000, "experiments", stand_ins=16)
def experiments(size: int) -> Work:
    search = {"max_trials": 1, "minimize": "loss", "parameters": {"x": ["a", "b"]}}
    file = spec(command=["true", "{{x}}"], gpus=1, tune=search)
    submit = for_each(size, lambda _: muster("tune", "submit", file))
    return commands(submit, lambda: wait_until(is_idle), ["tune", "list"])


@limit(1000, "tokens")
def tokens(size: int) -> Work:
    create = for_each(size, lambda _: call("CreateToken", user="nobody"))
    return commands(create, ["admin", "token", "list"])


@limit(256, "secrets of 64 KiB")
def secrets(size: int) -> Work:
    create = for_each(size, lambda number: call("SetSecret", name=f"S{number}", value="x" * 64 * KIB))
    return commands(create, ["secret", "list"])


@limit(100, "reservations", stand_ins=100)
def reservations(size: int) -> Work:
    def reserve(number: int) -> None:
        users = [f"user{user}" for user in range(1000)]
        call(
            "CreateReservation",
            name=f"r{number}",
            node_count=1,
            start_after_s=600,
            duration_s=60,
            users=users,
        )

    return commands(for_each(size, reserve), ["reserve", "list"])


@limit(10_000, "projects in the configuration")
def projects(size: int) -> Work:
    write("../config.yaml", ["projects:\n", *(f"  p{number}: {{}}\n" for number in range(size))])
    return commands(
        ["up", "--config", "../config.yaml"], ["run", "--project", "p0", "--", "true"], ["shares"]
    )


@limit(1000, "jobs that are compared", stand_ins=16)
def compared_jobs(size: int) -> Work:
    muster("submit", "--array", f"1-{size}", "--gpus", 1, "--", "true")
    muster("wait", 1)
    return commands(["compare", 1])


@limit(200, "patches of a diff")
def patches(size: int) -> Work:
    for version in ["old", "new"]:
        write_files(size, f"{version}\n" * 100)
        muster("submit", "--hold", "--", "true")
    return commands(["diff", 1, 2])


@limit(1_000_000, "jobs of a simulated trace")
def trace(size: int) -> Work:
    pick = random.Random(1)
    rows = (f"{60 * n},{pick.randint(60, 3600)},{pick.choice([1, 2, 8])},u{n % 20}\n" for n in range(size))
    write("trace.csv", ["submit_s,duration_s,gpus,user\n"])
    with Path("trace.csv").open("a") as file:
        file.writelines(rows)
    return commands(["simulate", "trace.csv", "--nodes", 18, "--gpus", 8])


@limit(10_000, "jobs in a Watch", stand_ins=1)
def watch(size: int) -> Work:
    submit_many(size, HELD)
    return lambda: call("Watch", jobs=list(map(str, range(1, size + 1))), after=1)


@limit(256, "nodes of `muster up`")
def local_nodes(size: int) -> Work:
    return commands(["up", "--nodes", size], ["run", "--nodes", size, "--", "true"])
