"""Daemons are killed under running jobs."""

import os
import re
import signal
import subprocess

from harness import FOREVER, eventually, gate, is_alive, kill, read_until

# It counts until told to end, and leaves its own record of how far it got.
COUNTER = """
    echo started >> starts.$RANK; n=0
    until [ -e end ]; do n=$((n + 1)); echo $n; echo $n >> counted.$RANK; sleep 0.005; done"""


def counted(user, rank):
    path = user.home / f"counted.{rank}"
    return path.read_text().split() if path.exists() else []


def await_progress(user):
    before = len(counted(user, 0))
    eventually(lambda: len(counted(user, 0)) > before + 20)


def check_ran_once_with_every_line(user, job, lines):
    assert user.json("wait", job)[0]["attempt"] == 0
    for rank in range(3):
        assert (user.home / f"starts.{rank}").read_text() == "started\n"
        assert [line.split()[1] for line in lines if line.startswith(f"[node-{rank}]")] == counted(user, rank)


def test_killing_the_scheduler_loses_nothing_and_restarts_nothing(user):
    cluster = user.json("up", "--nodes", 3, "--cpus", 1)
    with (user.home / "followed").open("w") as followed:
        follower = user.start("run", "--nodes", 3, "--", "sh", "-c", COUNTER, stdout=followed)
    read_until(follower.stderr.fileno(), "job 1")
    waiting = user.submit(sh="true")
    for _ in range(3):
        await_progress(user)
        kill(cluster["scheduler"]["pid"])
        assert "`muster up` starts it again" in user("queue", status=1).stderr
        await_progress(user)
        agents, cluster = cluster["agents"], user.json("up")
        assert cluster["agents"] == agents
    user.touch("end")
    assert follower.wait() == 0
    check_ran_once_with_every_line(user, 1, user.log(1))
    check_ran_once_with_every_line(user, 1, (user.home / "followed").read_text().splitlines())
    user("wait", waiting)


def test_a_job_ends_while_scheduler_and_agents_are_all_dead(user):
    cluster = user.json("up", "--nodes", 3)
    job = user.submit("--nodes", 3, sh=COUNTER)
    user("wait", job, "--until", "running")
    pids = [replica["processes"][0]["pid"] for replica in user.json("show", job)["replicas"]]
    for daemon in [cluster["scheduler"], *cluster["agents"]]:
        kill(daemon["pid"])
    await_progress(user)
    user.touch("end")
    eventually(lambda: not any(map(is_alive, pids)))
    user("up")
    user("wait", job)
    check_ran_once_with_every_line(user, job, user.log(job))


def test_a_new_agent_takes_up_running_jobs(user):
    agent = user.json("up")["agents"][0]["pid"]
    job = user.submit(sh=f"echo up; {FOREVER}")
    user.await_log(job, "up")
    kill(agent)
    eventually(lambda: user.json("nodes")[0]["state"] == "UNREACHABLE")
    user("cancel", job)
    user("up")
    assert user.json("wait", job, status=143)[0]["replicas"][0]["state"] == "STOPPED"


def test_a_silent_node_is_replaced_and_its_stale_replica_killed(user):
    user.write("scheduler.yaml", "node_timeout: 3s")
    agent = user.json("up", "--nodes", 2, "--config", "scheduler.yaml")["agents"][0]["pid"]
    job = user.submit(sh=f"echo $$ > pid.$MUSTER_ATTEMPT; echo on $MUSTER_NODE; {gate('end')}")
    user.await_log(job, "on node-0")
    os.kill(agent, signal.SIGSTOP)
    user.await_log(job, "on node-1")
    assert user.json("nodes")[0]["state"] == "DOWN"
    os.kill(agent, signal.SIGCONT)
    stale = int((user.home / "pid.0").read_text())
    eventually(lambda: not is_alive(stale))
    user.touch("end")
    user("wait", job)
    assert [attempt["reason"] for attempt in user.json("show", job)["attempts"]] == ["NODE_LOST", None]


def test_a_submission_is_synced_before_it_is_acknowledged(user):
    scheduler = user.json("up")["scheduler"]["pid"]
    trace = user.home / "trace"
    calls = "trace=fdatasync,fsync,sendto,sendmsg,recvfrom,recvmsg"
    with subprocess.Popen(
        ["strace", "-y", "-e", calls, "-o", trace, "-p", str(scheduler)], stderr=subprocess.PIPE
    ) as strace:
        read_until(strace.stderr.fileno(), "attached")
        user.submit(sh="true")
        user("wait", 1)
        strace.terminate()
    between = re.search(r"SubmitJob(.*?)HTTP/1.1 200", trace.read_text(), re.DOTALL)[1]
    assert len(re.findall(r"sync\(\d+<.*/store/\d+\.log>", between)) == 1
