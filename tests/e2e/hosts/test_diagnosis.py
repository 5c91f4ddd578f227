"""Verdicts, hangs, stragglers and waste."""

import re
from datetime import datetime

import pytest
from fault_cluster import CONTROLS, FAULTS, FaultCluster
from harness import BIN, FOREVER, PYTHON, Gpus, eventually, gate

GANG = """
import os, sys, threading, time
import torch, torch.distributed as dist
dist.init_process_group("gloo")
def load_batch():
    {fault}
for step in range(10000):
    if dist.get_rank() == 1 and step >= {first}:
        load_batch()
    dist.all_reduce(torch.ones(1))
    print("step", step)
    time.sleep({pause})
"""


def up(user, config, nodes, *options):
    user(
        "up",
        "--nodes",
        nodes,
        "--cpus",
        8,
        *options,
        "--config",
        user.write("s.yaml", f"node_timeout: 5s\n{config}"),
    )


def findings(user, job):
    return {each["kind"]: each for each in user.json("show", job)["findings"]}


@pytest.mark.parametrize("third", range(3))
@pytest.mark.slow
def test_each_kind_of_fault_gets_its_verdict_and_no_control_does(root, tmp_path, third):
    with FaultCluster(tmp_path, BIN) as fault_cluster:
        kinds = [*FAULTS, *CONTROLS][third::3]
        assert [fault_cluster.try_out(kind, 1 + number % 3) for number, kind in enumerate(kinds)] == [
            ""
        ] * len(kinds)


def test_the_verdict_has_the_traceback_folds_the_peers_and_a_second_one_ends_the_retries(muster):
    muster.write("train.py", GANG.format(fault="raise ValueError('bad <batch>')", first=2, pause=0))
    told = muster("run", "-N", 3, "--max-restarts", 5, "--", "python", "train.py", status=1).stderr
    for text in [told, muster("explain", 1).stdout, muster("show", 1).stdout]:
        assert re.search(
            r"traceback of rank 1 in attempt 1:\n  Traceback.*in load_batch\n"
            r".*ValueError: bad <batch>\nat fault +code\n",
            text,
            re.DOTALL,
        )
        assert re.search(r"peers +Ranks? [02]", text)
        assert "the same exception twice in a row" in text
    assert len(muster.json("show", 1)["attempts"]) == 2
    theirs = muster(
        "show",
        "--json",
        1,
        env={
            "MUSTER_DIR": None,
            "MUSTER_ADDR": muster.cluster["scheduler"]["url"],
            "MUSTER_TOKEN": muster.token("--user", "user2"),
        },
    )
    assert "bad <batch>" not in theirs.stdout


def test_below_torchrun_the_worker_that_raised_is_named(muster):
    muster.write("train.py", GANG.format(fault="raise ValueError('bad')", first=2, pause=0))
    failure = muster.json("run", "--", "torchrun", "--nproc-per-node", 2, "train.py", status=1)["failure"]
    assert (failure["rank"], failure["worker"], failure["exception"]) == (0, 1, "ValueError: bad")


@pytest.mark.parametrize("unfinished", ["step 1", "[3/10] loss:"])
def test_a_traceback_may_begin_within_another_workers_line(muster, unfinished):
    def traceback(worker, exception):
        lines = ["Traceback (most recent call last):", '  File "train.py", line 8', exception]
        return "".join(f"[rank{worker}]: {line}\n" for line in lines)

    followed = traceback(0, "RuntimeError: Connection closed by peer")
    muster.write("output", unfinished + traceback(1, "ValueError: bad") + followed)
    failure = muster.json("run", "--", "sh", "-c", "cat output; exit 1", status=1)["failure"]
    assert (failure["worker"], failure["exception"]) == (1, "ValueError: bad")


def test_known_errors_have_advice_and_a_site_adds_its_own(user):
    up(
        user,
        "signatures:\n  - {name: licence, pattern: 'no licen[cs]e', fault: Node, advice: Ask the vendor.}",
        1,
    )
    for line, name, fault in [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
            "cuda-out-of-memory",
            "MEMORY",
        ),
        (
            "Unexpected bus error. This might be caused by insufficient shared memory (shm).",
            "shared-memory",
            "MEMORY",
        ),
        ("code: -98, name: EADDRINUSE, message: address already in use", "port-in-use", "CODE"),
        ("environment variable RANK expected, but not set", "missing-rank", "CODE"),
        ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)", "collective-timeout", "NETWORK"),
        ("solver: no licence", "licence", "NODE"),
    ]:
        failure = user.json(
            "run",
            "--replicas",
            2,
            "--",
            "sh",
            "-c",
            f"[ $RANK = 1 ] && exec {FOREVER}; echo '{line}'; exit 3",
            status=3,
        )["failure"]
        assert (failure["signature"], failure["fault"]) == (name, fault)
    assert failure["advice"] == "Ask the vendor."
    for wrong, message in [
        ("pattern: '('", "no regular expression"),
        ("pattern: '.*'", "matches any"),
        ("fault: luck", "is none of"),
    ]:
        user.write("s.yaml", f"signatures: [{{name: a, {wrong}}}]")
        assert message in user("admin", "reload", status=None).stderr


@pytest.mark.parametrize(
    ("fault", "spies"),
    [("time.sleep(600)", True), ("time.sleep(600)", False), ("threading.Event().wait()", False)],
)
def test_a_stuck_rank_is_named_and_costs_a_restart(user, fault, spies):
    user.env["PATH"] = user.env["PATH"] if spies else f"{BIN}:/usr/bin:/bin"
    up(user, "", 4)
    user.write(
        "train.py",
        GANG.format(
            fault=f"{fault} if os.environ['MUSTER_ATTEMPT'] == '0' else sys.exit(4)", first=5, pause=1
        ),
    )
    job = user(
        "submit", "-N", 4, "--hang-timeout", 3, "--max-restarts", 1, "--", PYTHON, "train.py"
    ).stdout.strip()
    failure = eventually(lambda: user.json("show", job)["failure"])
    assert (failure["reason"], failure["rank"], failure["fault"]) == ("HANG", 1, "CODE")
    assert failure["action"] == "Muster restarted it, 1 of 1 times."
    odd, rest = user.json("show", job)["attempts"][0]["stacks"]["groups"]
    assert (odd["workers"], rest["workers"]) == ("1", "0,2-3")
    assert odd["stack"]["frames"][0].startswith("load_batch (train.py:") == spies


def test_by_default_a_stall_is_only_reported_and_stacks_come_on_demand(user):
    up(user, "stall_after: 1s", 3)
    user.write(
        "wait.py",
        "import os, signal\ndef odd(): signal.sigwait([2])\ndef even(): signal.sigwait([2])\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [2])\n"
        "(odd if os.environ['RANK'] == '2' else even)()\nwhile True: pass",
    )
    job = user.submit("-N", 3, sh="trap '' INT; python wait.py; true")
    assert eventually(lambda: findings(user, job).get("STALL"))["rank"] == 2
    stacks = user("stacks", job).stdout
    assert re.search(
        r"rank 2 on node-\d, process \d+, the odd one:\n.*\n  odd \(wait.py:2\)"
        r".*ranks 0-1 on node-\[.*\]:\n.*\n  even",
        stacks,
        re.DOTALL,
    )
    assert "is not where the others are" in user("explain", job).stdout
    assert user.json("show", job)["state"] == "RUNNING"
    user("signal", job, "INT")
    eventually(lambda: user.json("show", job)["events"][-1]["message"] == "it moves again")
    assert findings(user, job) == {}
    user("stacks", user.submit("--hold", sh="true"), status=1)


def test_a_gpu_that_spins_in_a_collective_is_no_sign_of_life(user):
    gpus = Gpus(user.home / "gpus", 1, busy=100, spins=1)
    user.env |= gpus.env
    up(user, "", 1)
    assert (
        user.json(
            "run", "--gpus", 1, "--hang-timeout", 1, "--", "sh", "-c", "while :; do :; done", status=143
        )["reason"]
        == "HANG"
    )


def test_a_model_that_fits_in_the_gpus_cache_is_no_hang(user):
    user.env |= Gpus(user.home / "gpus", 1, busy=100, spins=1, arithmetic=7).env
    up(user, "", 1)
    options = ["--gpus", 1, "--procs", 2, "--hang-timeout", 1, "--time", "8s", "--grace", 0]
    job = user.submit(*options, sh=FOREVER)
    assert eventually(lambda: user.json("show", job)["reason"]) == "TIME_LIMIT"


def test_of_two_ranks_the_one_whose_gpu_does_not_wait_is_named(user):
    """Its stack alone looks like the waiting one."""
    gpus = Gpus(user.home / "gpus", 2, busy=100, spins=1)
    gpus.set(1, busy=0)
    user.env |= gpus.env
    user.write(
        "a.py", "import os, threading\nwhile os.environ['RANK'] == '0': pass\nthreading.Event().wait()"
    )
    up(user, "", 2)
    job = user.submit("-N", 2, "--gpus", 1, "--hang-timeout", 1, sh=f"exec {PYTHON} a.py")
    user("wait", job, status=143)
    assert user.json("show", job)["failure"]["rank"] == 1


def test_an_exception_that_python_ignores_at_exit_is_not_the_cause(muster):
    code = """
class Loader:
    def __del__(self):
        raise AssertionError("can only test a child process")
loaders = [Loader() for _ in range(20)]
raise MemoryError("the batch")"""
    failure = muster.json("run", "--", PYTHON, "-c", code, status=1)["failure"]
    assert (failure["signature"], failure["fault"]) == ("out-of-memory", "MEMORY")


POLLING = """
import time
import torch.distributed as dist
server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
clients = [dist.TCPStore("127.0.0.1", server.port) for _ in range(512)]
print("ready")
while True:
    time.sleep(1 - time.time() % 1)
    for client in clients:
        client.check(["exception_dump"])
"""


def test_a_hang_is_seen_though_512_ranks_poll_their_store(user):
    user.env |= Gpus(user.home / "gpus", 1, busy=100, spins=1).env
    up(user, "", 1)
    user.write("ranks.py", POLLING)
    # On a network of its own, where the store's lookup of each client's name fails at once.
    code = f"unshare --map-root-user --net sh -c 'ip link set lo up; {PYTHON} ranks.py'"
    job = user.submit("--gpus", 1, "--hang-timeout", 4, sh=code)
    user("wait", job, status=143)
    assert "ready" in user.log(job, "--raw")
    assert user.json("show", job)["reason"] == "HANG"


def test_ranks_that_spin_on_the_cpu_while_nccl_starts_are_reported(user):
    gpus = Gpus(user.home / "gpus", 2, busy=0)
    user.env |= gpus.env
    up(user, "stall_after: 1s", 2)
    job = user.submit("-N", 2, "--gpus", 1, sh="echo $$; [ $RANK = 1 ] && sleep 600; while :; do :; done")
    gpus.set(0, pids=eventually(lambda: user.log(job, "--rank", 0, "--raw"))[0])
    stall = eventually(lambda: findings(user, job).get("STALL"))
    assert "as when NCCL's start waits for a rank" in stall["message"]


def test_a_rank_that_only_waited_is_never_the_culprit(muster):
    waits = "echo 'torch.distributed.DistStoreError: wait timeout after 600000ms'; exit 1"

    def failure(last_rank):
        code = f"if [ $RANK = 2 ]; then touch there$MUSTER_JOB_ID; {last_rank}; fi"
        code += f"; {gate('there$MUSTER_JOB_ID')}; sleep 0.5; {waits}"
        return muster.json("run", "-N", 3, "--grace", 0, "--", "sh", "-c", code, status=1)["failure"]

    assert failure(FOREVER)["rank"] is None
    assert failure("exit 0").items() >= {"rank": 2, "fault": "CODE"}.items()


def test_below_torchrun_a_rank_that_left_early_is_named(muster):
    muster.write("train.py", GANG.format(fault="sys.exit(0)", first=2, pause=0))
    failure = muster.json("run", "-N", 2, "--", "torchrun", "train.py", status=1)["failure"]
    assert (failure["rank"], failure["fault"]) == (1, "CODE")


def test_both_ends_of_a_failed_rdma_link_are_blamed(muster):
    line = "NET/IB: Got completion from peer ${MUSTER_HOSTS##*,}<4711> with status=12"
    code = f'[ $RANK = 0 ] || {FOREVER}; echo "{line}"; exit 1'
    job = muster.json("run", "-N", 3, "--", "sh", "-c", code, status=1)
    ends = [job["replicas"][rank]["node"] for rank in (0, 2)]
    assert (job["failure"]["fault"], job["failure"]["link_ends"]) == ("NETWORK", ends)
    assert [node["name"] for node in muster.json("nodes") if node["faults"]] == ends


def test_a_straggler_is_named(user):
    up(user, "straggler_after: 12s", 3)
    user.write("train.py", GANG.format(fault="time.sleep(0.2)", first=0, pause=0.01))
    job = user("submit", "-N", 3, "--", "python", "train.py").stdout.strip()
    found = eventually(lambda: findings(user, job).get("STRAGGLER"))
    assert (found["rank"], found["node"]) == (1, user.json("show", job)["replicas"][1]["node"])
    assert "steadily slower" in user("top", "--once").stdout


def test_a_job_that_leaves_its_gpu_idle_is_flagged_until_it_uses_it(user):
    gpus = Gpus(user.home / "gpus", 2)
    gpus.set(1, busy=0)
    user.env |= gpus.env
    up(user, "idle_gpu_after: 1s", 1)
    job = user.submit("--gpus", 2, sh=FOREVER)
    assert "left 1 of 2 GPUs unused" in eventually(lambda: findings(user, job).get("IDLE_GPUS"))["message"]
    gpus.set(1, busy=50)
    eventually(lambda: not findings(user, job))


def test_goodput_matches_the_jobs_own_timeline(user):
    up(user, "", 1, "--gpus", 2)
    work = "for i in 1 2 3 4; do echo step; sleep 1; done; date +%s.%N"
    script = f"[ $MUSTER_ATTEMPT = 1 ] && exec sleep 1; {work} >$MUSTER_CHECKPOINT_DIR/saved;"
    script += f" cp $MUSTER_CHECKPOINT_DIR/saved .; {work} >stalled; {FOREVER}"
    job = user.json(
        "run",
        "--gpus",
        2,
        "--hang-timeout",
        3,
        "--max-restarts",
        1,
        "--setup",
        "sleep 1",
        "--",
        "sh",
        "-c",
        script,
    )
    saved, stalled = float(user.read("saved")), float(user.read("stalled"))
    (placed, started, ended), (placed2, started2, ended2) = (
        [
            datetime.fromisoformat(moment).timestamp()
            for moment in (each["placed_at"], each["steps"][0]["started_at"], each["ended_at"])
        ]
        for each in job["attempts"]
    )
    goodput = job["goodput"]
    assert goodput["starting_s"] == pytest.approx(started - placed + started2 - placed2, abs=0.01)
    assert goodput["running_s"] == pytest.approx(saved - started + ended2 - started2, abs=0.1)
    assert goodput["lost_s"] + goodput["hung_s"] == pytest.approx(ended - saved, abs=0.1)
    assert 3 <= goodput["hung_s"] <= ended - stalled + 1
    (usage,) = user.json("usage")
    for part in ["running", "starting", "hung", "lost"]:
        assert goodput[f"{part}_gpu_s"] == pytest.approx(2 * goodput[f"{part}_s"])
        assert 3600 * usage[f"{part}_gpu_hours"] == pytest.approx(goodput[f"{part}_gpu_s"], abs=0.1)
    assert re.search(
        r"goodput +\d+% of its GPU time: .* running, .* starting, .* hung, .* lost", user("show", 1).stdout
    )


def test_a_launchers_prefixes_are_cut_and_its_own_exception_ends_no_retries(muster):
    lines = ["Traceback (most recent call last):", '  File "a.py"', "é.Error: CUDA out of memory"]
    muster.write("told", "".join(f"[default0]:[rank5]: {line}\n[rank0]:é\n" for line in lines))
    failure = muster.json("run", "--", "sh", "-c", "cat told; exit 1", status=1)["failure"]
    assert (failure["traceback"], failure["worker"], failure["fault"]) == ("\n".join(lines), 5, "MEMORY")
    muster.write("told", "\n".join([*lines[:2], "errors.ChildFailedError:"]))
    job = muster.json("run", "--max-restarts", 2, "--", "sh", "-c", "cat told; exit 1", status=1)
    assert len(job["attempts"]) == 3
