"""Real trainings that restart warm end with the weights of an undisturbed run."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import PROGRAMS, eventually
from testbed import processes_of

FUNCTION = """
    import muster

    def train():
        import runpy, sys
        sys.path.insert(0, ".")
        sys.argv = ["steady_loop.py", *ARGUMENTS]
        runpy.run_path("steady_loop.py")

    print(muster.Client().submit(train, nodes=2, **OPTIONS).id)"""
# The program stops for as long as this file exists, so that the waiters have all the time that they need.
HOLD = """
def report_step(step, report=report_step):
    report(step)
    while step == 6 and os.path.exists(os.environ["HOLD"]):
        time.sleep(0.05)
"""


def count_ready_waiters(user):
    """Those that have begun to import PyTorch. A release lets them finish that."""
    ready = 0
    for pid in processes_of(user.dir):
        process = Path(f"/proc/{pid}")
        try:
            is_waiter = b"MUSTER_WAITING=" in (process / "environ").read_bytes()
            has_torch = "libtorch" in (process / "maps").read_text()
            ready += is_waiter and has_torch
        except OSError:
            continue
    return ready


def submit(user, kind, warm):
    arguments = ["--steps", "10", "--pause", "0", "--save-every", "4"]
    hold = str(user.outside("hold" if warm else "never"))
    if kind == "function":
        options = {"warm": warm, "max_restarts": 1, "env": {"HOLD": hold}, "sync": True}
        return user.python(
            FUNCTION.replace("ARGUMENTS", repr(arguments)).replace("OPTIONS", repr(options))
        ).strip()
    command = {
        "python": ["python", "steady_loop.py"],
        "torchrun": ["torchrun", "--tee", "3", "--log-dir", "logs", "steady_loop.py"],
        "transformers": ["python", "steady_transformers.py"],
    }[kind]
    options = ["-N", 2, "--max-restarts", 1, "-e", f"HOLD={hold}", *["--warm"] * warm]
    return user("submit", *options, "--", *command, *arguments).stdout.strip()


def weights_of(user, job):
    user("wait", job)
    return set(re.findall(r"the weights are (\w+)", user("logs", job).stdout))


@pytest.mark.parametrize(
    "kind",
    [
        "torchrun",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ["python", "function", "transformers"]),
    ],
)
def test_a_warm_restart_gives_the_weights_of_an_undisturbed_run(unshared, kind):
    for program in PROGRAMS.glob("steady*.py"):
        shutil.copy(program, unshared.home)
    unshared.write("steady.py", unshared.read("steady.py") + HOLD)
    [expected] = weights_of(unshared, submit(unshared, kind, warm=False))
    unshared.outside("hold").touch()
    job = submit(unshared, kind, warm=True)
    unshared.await_log(job, "ends step 6 ", 2)
    processes = 4 if kind == "torchrun" else 2
    eventually(
        lambda: count_ready_waiters(unshared) >= processes and unshared.json("show", job)["files"]["saved_at"]
    )
    pid = int(re.search(r"rank 1 with pid (\d+)", unshared("logs", job).stdout)[1])
    os.kill(pid, signal.SIGKILL)
    unshared.outside("hold").unlink()
    assert weights_of(unshared, job) == {expected}
    log = unshared("logs", job).stdout
    assert re.search(r"rank 0 with pid \d+ ends step (\d+)", log)[1] == "5"
    assert ("cold start" not in log, log.count("warm start") >= processes) == (True, True), log
