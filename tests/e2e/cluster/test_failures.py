"""What is reported as a failure's cause, and which budget pays for it."""

import os
import signal
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest
from harness import FOREVER, PYTHON, eventually, gate, is_alive, kill, read_until

# Rank 3 fails. The others lose their connections to it and exit too, once the test lets them.
PEERS = """
import os, signal, socket, sys, traceback
signal.signal(signal.SIGTERM, signal.SIG_IGN)
rank = int(os.environ["RANK"])
if rank == 3:
    server = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
    peers = [server.accept()[0].detach() for _ in range(3)]
    try:
        {}["lr"]
    except KeyError:
        traceback.print_exc()
        os._exit(42)
for _ in range(100_000):
    if (link := socket.socket()).connect_ex(("127.0.0.1", int(os.environ["MASTER_PORT"]))) == 0:
        link.recv(1)
        os.system(sys.argv[1])
        sys.exit("connection closed by peer")
    os.system("sleep 0.01")
"""


def supervisor_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def pids(user, job):
    user("wait", job, "--until", "running")
    return [replica["processes"][0]["pid"] for replica in user.json("show", job)["replicas"]]


def test_the_first_rank_to_fail_is_named_with_its_traceback(muster):
    script = muster.write("peers.py", PEERS)
    child = muster.start("run", "--nodes", 4, "--", PYTHON, script, gate("go"))
    read_until(child.stderr.fileno(), "stopping because")
    muster.touch("go")
    ending = child.communicate()[1].decode()
    assert child.returncode == 42
    for text in (ending, muster("show", 1).stdout):
        assert "rank 3 (node-3 on node-3) exited with code 42" in text
        assert "KeyError: 'lr'" in text
    assert [
        replica["processes"][0]["exit_code"] for replica in muster.json("wait", 1, status=42)[0]["replicas"]
    ] == [1, 1, 1, 42]


def test_each_kind_of_failure_has_its_own_reason(muster):
    muster.write("tool", "#!/bin/sh").chmod(0o755)
    muster("submit", "--hold", "--", "./tool")
    (muster.home / "tool").unlink()
    muster("release", 1)
    muster.submit(sh="kill -SEGV $$")
    muster.submit("--time", "1s", sh=FOREVER)
    outcomes = [(job["reason"], job["exit_code"]) for job in muster.json("wait", 1, 2, 3, status=127)]
    assert outcomes == [("LAUNCH_FAILED", 127), ("SIGNAL", 139), ("TIME_LIMIT", 143)]


def test_a_bug_spends_the_restarts_with_growing_pauses(muster):
    muster.run("--max-restarts", 3, sh="exit 1", status=1)
    attempts = muster.json("show", 1)["attempts"]
    pauses = [
        datetime.fromisoformat(b["placed_at"]) - datetime.fromisoformat(a["ended_at"])
        for a, b in pairwise(attempts)
    ]
    assert len(attempts) == 4
    assert pauses[1].total_seconds() > 0.99
    assert pauses[2].total_seconds() > 1.99


@pytest.mark.parametrize("agent_too", [False, True])
def test_a_killed_supervisor_leaves_no_process_behind(user, agent_too):
    agent = user.json("up")["agents"][0]["pid"]
    script = f"""
        [ $MUSTER_ATTEMPT = 1 ] && exit
        {FOREVER} &
        setsid {FOREVER} & echo $!
        env -i {FOREVER} & echo $!
        wait"""
    job = user.submit(sh=script)
    eventually(lambda: len(user.log(job)) == 2)
    children = [int(line) for line in user.log(job, "--raw")]
    supervisor = supervisor_of(pids(user, job)[0])
    if agent_too:
        kill(agent)
    kill(supervisor)
    user("up")
    user("wait", job)
    assert not any(map(is_alive, children))
    assert "its supervisor died" in user.json("show", job)["attempts"][0]["message"]


def test_the_death_of_the_nursery_harms_no_job(user):
    agent = user.json("up")["agents"][0]["pid"]
    job = user.submit(sh=gate("go"))
    supervisor = supervisor_of(pids(user, job)[0])
    assert f"/{job}-0-".encode() in Path(f"/proc/{supervisor}/cmdline").read_bytes()
    nursery = supervisor_of(supervisor)
    assert supervisor_of(nursery) == agent
    kill(nursery)
    assert user.json("run", "--", "true")["attempt"] == 0
    user.touch("go")
    assert user.json("wait", job)[0]["attempt"] == 0


def test_a_host_that_shuts_down_is_blamed_and_not_the_peer_that_notices(muster):
    script = f"""
        [ $MUSTER_ATTEMPT = 1 ] && exit
        [ $RANK = 1 ] && {{ {gate("warned")}; exit 1; }}
        trap 'touch warned; {gate("go")}; exit' TERM; echo up; {FOREVER} & wait"""
    job = muster.submit("--nodes", 2, sh=script)
    muster.await_log(job, "up")
    os.kill(supervisor_of(pids(muster, job)[0]), signal.SIGTERM)
    eventually(lambda: muster.json("show", job)["replicas"][1]["state"] != "RUNNING")
    muster.touch("go")
    muster("wait", job)
    assert "stopped on its node" in muster.json("show", job)["attempts"][0]["message"]


def test_a_replica_that_does_not_end_is_abandoned_with_its_gpu(user):
    user("up", "--gpus", 2, "--config", user.write("s.yaml", "abandon_timeout: 1s"))
    job = user.submit("--gpus", 1, "--grace", 0, sh=FOREVER)
    # A stopped supervisor stands in for a process that is stuck in the kernel.
    supervisor = supervisor_of(pids(user, job)[0])
    os.kill(supervisor, signal.SIGSTOP)
    try:
        user("cancel", job)
        assert user.json("wait", job, status=143)[0]["replicas"][0]["state"] == "ABANDONED"
        assert [gpu["state"] for gpu in user.json("nodes")[0]["gpus"]] == ["HELD", "FREE"]
        both = user.submit("--gpus", 2, sh="true")
        user.run("--gpus", 1, sh="true")
        assert user.json("show", both)["state"] == "PENDING"
    finally:
        os.kill(supervisor, signal.SIGCONT)
    user("wait", both)


def test_large_orders_do_not_choke_a_node(user):
    user("up", "--cpus", 300)
    user.write("big.sh", "#!/bin/sh\nexit\n" + "#" * 1_000_000)
    assert user.json("run", "--replicas", 280, "big.sh")["attempt"] == 0


def test_a_killed_supervisor_leaves_nothing_of_a_job_without_an_environment(muster):
    job = muster(
        "submit",
        "--on-node-lost",
        "fail",
        "--",
        "env",
        "-i",
        "/bin/sh",
        "-c",
        f"/bin/{FOREVER} & echo $!; wait",
    ).stdout.strip()
    child = int(eventually(lambda: muster.log(job, "--raw"))[0])
    kill(supervisor_of(pids(muster, job)[0]))
    muster("wait", job, status=1)
    assert not is_alive(child)
