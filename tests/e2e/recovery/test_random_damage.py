"""Damages one file of a used cluster's scheduler at random, again and again."""

import contextlib
import json
import os
import shutil
import subprocess
from random import Random

import pytest
from damage import KINDS, damage
from harness import BIN, eventually, kill

GARBAGE = "0" * 64
QUESTIONS = [
    ["queue", "--all", "--json"],
    ["show", 1, "--json"],
    ["tune", "show", 5, "--json"],
    ["secret", "list", "--json"],
    *(["logs", job, "--raw"] for job in (1, "2_0", "2_1", 8)),
    ["logs", 1, "--attempt", 0, "--raw"],
    ["logs", 8, "--step", 1, "--raw"],
    *(["metrics", job, "--json"] for job in (1, 9)),
]
PULLS = [[1], [1, "--checkpoint"], [1, "--code"], ["2_1"], [9]]


def use(user):
    """Leaves records in table files and in the write-ahead log, and every kind of file beside them."""
    user.write("train.py", Random(0).randbytes(5000))
    lines = "for i in $(seq 30); do echo loss=$i; sleep 0.005; done"
    files = "head -c 2500k /dev/urandom > model.pt; echo 7 > $MUSTER_CHECKPOINT_DIR/step"
    files += "; echo 1 > $MUSTER_OUTPUT_DIR/score"
    user.run("--max-restarts", 1, sh=f"{lines}; {files}; [ $MUSTER_ATTEMPT = 1 ]")
    user("wait", user.submit("--array", "0-1", sh="echo $MUSTER_JOB_ID | tee result"))
    grid = ["--algorithm=grid", "--minimize=loss", "--parameter=x=[1, 2]"]
    user("tune", "wait", user("tune", "submit", *grid, "--", "echo", "loss={{x}}").stdout.strip())
    user("down")
    user("up")
    with user.write("../key", "value").open() as value:
        user("secret", "set", "KEY", stdin=value)
    user("wait", user.sbatch(sh="echo script; srun echo step"))
    user("wait", user.submit(sh="echo early=1; seq 900000; echo late=2; echo 9 > result"))
    user.submit("--hold", sh="true")
    cluster = user.json("up")
    for daemon in [cluster["scheduler"], *cluster["agents"]]:
        kill(daemon["pid"])
    (next(user.dir.glob("scheduler/blobs/[!.]*")) / GARBAGE).write_text("garbage")
    (user.dir / "scheduler" / "ballast").unlink()


@contextlib.contextmanager
def scheduler(user):
    """Without agents. Gives its refusal, or "ready"."""
    config = user.write("../busy.yaml", "retention_interval: 100ms\ndisk_reserve: 4M\nnode_timeout: 1h")
    reading, writing = os.pipe()
    command = [BIN / "muster-scheduler", "--config", user.dir / "scheduler.yaml", "--config", config]
    with (
        user.outside("scheduler.txt").open("w") as log,
        subprocess.Popen([*command, "--ready-fd", str(writing)], pass_fds=[writing], stderr=log) as process,
    ):
        os.close(writing)
        try:
            with os.fdopen(reading) as pipe:
                yield pipe.read()
        finally:
            process.kill()


def ask(user):
    """For each question: its answer, and all that the command said."""
    answers = []
    for question in QUESTIONS:
        result = user(*question, status=None)
        answers.append(((result.returncode, result.stdout), result.stdout + result.stderr))
    for options in PULLS:
        target = user.outside("pulled")
        shutil.rmtree(target, ignore_errors=True)
        result = user("pull", *options, target, status=None)
        files = {path: path.read_bytes() for path in target.rglob("*") if path.is_file()}
        answers.append(((result.returncode, files), result.stderr))
    return answers


def await_collection(state):
    eventually(lambda: not any(state.glob(f"blobs/[!.]*/{GARBAGE}")))


def delete_what_is_set_aside(state):
    """As the scheduler would in time."""
    for place in [".unused", ".expiring"]:
        shutil.rmtree(state / "blobs" / place, ignore_errors=True)


def names_below(state):
    delete_what_is_set_aside(state)
    return {name for part in ("blobs", "logs") for _, _, names in os.walk(state / part) for name in names}


def serve_damaged(user, victim, right):
    state = user.dir / "scheduler"
    # Which of the store's files is at fault does not always show.
    name = str(victim.parent) if victim.parent.name == "store" else victim.name
    store = {path: path.read_bytes() for path in (state / "store").iterdir()}
    with scheduler(user) as word:
        if word != "ready":
            assert name in word
            # Damage inside a table shows only once the write-ahead log has become a table too.
            if victim.suffix != ".sst":
                assert {path: path.read_bytes() for path in (state / "store").iterdir()} == store
            return "refused"
        outcome = "harmless"
        for (answer, said), (expected, _) in zip(ask(user), right, strict=True):
            if answer == expected:
                continue
            outcome = "named"
            assert name in said, said
            if isinstance(answer[1], dict):
                assert answer[0] != 0
                assert answer[1].items() <= expected[1].items()
        problems = json.loads(user("admin", "check", "--json", status=None).stdout)["problems"]
        assert outcome == "harmless" or any(name in each["path"] for each in problems)
        if not any(each["path"].endswith("/store") for each in problems):
            await_collection(state)
        return outcome


@pytest.mark.parametrize(
    "seeds",
    [
        range(30),
        *(pytest.param(range(start, start + 250), marks=pytest.mark.slow) for start in range(30, 1030, 250)),
    ],
    ids=str,
)
def test_it_serves_the_right_data_or_names_the_damage_and_deletes_nothing(unshared_cluster, seeds):
    user = unshared_cluster("log_quota: 6M")
    use(user)
    delete_what_is_set_aside(user.dir / "scheduler")
    state, pristine = user.dir / "scheduler", user.outside("pristine")
    subprocess.run(["cp", "-a", state, pristine], check=True)
    with scheduler(user):
        right = ask(user)
        await_collection(state)
    needed = names_below(state)
    assert [answer[0] for answer, _ in right] == [0] * len(right)
    files = sorted(
        path.relative_to(pristine) for path in pristine.rglob("*") if path.is_file() and path.stat().st_size
    )
    outcomes = []
    for seed in seeds:
        random = Random(seed)
        shutil.rmtree(state)
        subprocess.run(["cp", "-a", pristine, state], check=True)
        # Each part of the state as often, however few files it has.
        part = random.choice(["store", "blobs", "logs", None])
        victim = random.choice(
            [path for path in files if part in (None, path.parts[0]) and path.name != GARBAGE]
        )
        kind = random.choice(KINDS)
        print(f"seed {seed}: {kind} {victim}")
        damage(state / victim, kind, random)
        outcomes.append(serve_damaged(user, state / victim, right))
        assert needed - {victim.name} <= names_below(state)
        shutil.copy(pristine / victim, state / victim)
        with scheduler(user) as word:
            assert word == "ready"
            assert [answer for answer, _ in ask(user)] == [answer for answer, _ in right]
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    assert {"refused", "named"} <= set(outcomes)
