"""Hosts are cut off or die, on a network of namespaces."""

import argparse
import re

import chaos_run as chaos
import pytest
from harness import BIN, DATA, EXAMPLES, PYTHON, eventually, gate, is_alive
from testbed import processes_of

CONFIG = "node_timeout: 3s\nmass_silence_wait: 10m"
# It notes its pid, and exits with the code that the test puts in a file.
SCRIPT = f"echo $$ > pid.$MUSTER_ATTEMPT.$RANK; echo up; {gate('code')}; echo down; exit $(cat code)"


def submit(bed, *options):
    job = bed.muster("submit", *options, "--", "sh", "-c", SCRIPT).stdout.strip()
    await_attempt(bed, job, 0)
    return job


def await_attempt(bed, job, number):
    def is_up():
        shown = bed.json("show", job)
        return shown["attempt"] == number and len(bed.json("logs", job)) == len(shown["replicas"]) > 0

    eventually(is_up)
    return [replica["node"] for replica in bed.json("show", job)["replicas"]]


def end(bed, code=0):
    (bed.dir / "code.new").write_text(str(code))
    (bed.dir / "code.new").rename(bed.dir / "code")


def pid(bed, attempt, rank):
    return int((bed.dir / f"pid.{attempt}.{rank}").read_text())


def test_daemons_restart_under_a_job_and_an_exit_meanwhile_is_recorded(testbed):
    bed = testbed(2)
    job = submit(bed, "--nodes", 2)
    before = bed.json("show", job)["replicas"]
    for name in ("scheduler", "h1"):
        bed.kill(name)
        bed.start(name)
    assert bed.json("show", job)["replicas"] == before
    assert all(is_alive(replica["processes"][0]["pid"]) for replica in before)
    bed.kill("scheduler")
    end(bed, 5)
    eventually(lambda: not is_alive(pid(bed, 0, 0)))
    bed.start("scheduler")
    assert bed.muster("wait", job, check=False).returncode == 5


def test_a_job_with_no_restarts_survives_three_lost_nodes_and_keeps_the_healthy_one(testbed):
    bed = testbed(5, CONFIG)
    job = submit(bed, "--nodes", 2)
    for attempt in (1, 2, 3):
        bed.cut(f"h{attempt}")
        assert await_attempt(bed, job, attempt) == ["h0", f"h{attempt + 1}"]
        stale = pid(bed, attempt - 1, 1)
        assert not is_alive(stale)
        bed.mend(f"h{attempt}")
        bed.muster("node", "drain", f"h{attempt}")
    end(bed)
    assert bed.json("wait", job)[0]["attempt"] == 3
    assert [attempt["reason"] for attempt in bed.json("show", job)["attempts"]] == ["NODE_LOST"] * 3 + [None]


@pytest.mark.parametrize("cure", ["return", "removal"])
def test_on_node_lost_wait_never_overlaps(testbed, cure):
    bed = testbed(3, CONFIG)
    job = submit(bed, "--nodes", 2, "--on-node-lost", "wait")
    bed.cut("h1")
    eventually(lambda: "known to be gone" in bed.json("show", job)["message"])
    bed.muster("run", "--nodes", 2, "--", "true")
    assert bed.json("show", job)["attempt"] == 0
    if cure == "return":
        bed.mend("h1")
    else:
        bed.power_off("h1")
        bed.muster("node", "remove", "h1")
    await_attempt(bed, job, 1)
    assert not is_alive(pid(bed, 0, 1))


def test_on_node_lost_fail_names_the_node(testbed):
    bed = testbed(3, CONFIG)
    job = submit(bed, "--nodes", 2, "--on-node-lost", "fail", "--max-restarts", 5)
    bed.power_off("h1")
    assert "node-1 on h1 was lost" in bed.muster("wait", job, check=False).stderr
    assert bed.json("show", job)["state"] == "FAILED"


def test_work_that_was_finished_out_of_reach_is_not_done_again(testbed):
    bed = testbed(1, CONFIG)
    job = submit(bed)
    bed.cut("h0")
    eventually(lambda: bed.json("show", job)["state"] == "PENDING")
    end(bed)
    eventually(lambda: not any("supervisor" in str(args) for args in processes_of(bed.dir / "h0").values()))
    bed.mend("h0")
    assert bed.json("wait", job)[0]["attempt"] == 0
    assert bed.muster("logs", job, "--raw").stdout == "up\ndown\n"
    assert bed.muster("logs", job).stderr == ""


def test_when_most_nodes_fall_silent_the_scheduler_waits(testbed):
    bed = testbed(4, CONFIG)
    job = submit(bed, "--nodes", 4)
    for host in bed.hosts:
        bed.cut(host)
    eventually(lambda: all("like most nodes" in node["reason"] for node in bed.json("nodes")))
    for host in bed.hosts:
        bed.mend(host)
    end(bed)
    assert bed.json("wait", job)[0]["attempt"] == 0


@pytest.mark.slow
def test_a_training_loses_a_node_and_resumes_on_a_spare(testbed):
    bed = testbed(4, "node_timeout: 5s")
    job = bed.muster(
        "submit", "--nodes", 3, "--", PYTHON, EXAMPLES / "fashion_mnist.py", "--data", DATA
    ).stdout.strip()
    eventually(lambda: "epoch 1/2 step 200" in bed.muster("logs", job, "--rank", 0).stdout)
    bed.power_off("h1")
    finished = bed.json("wait", job)[0]
    assert [replica["node"] for replica in finished["replicas"]] == ["h0", "h3", "h2"]
    assert [attempt["reason"] for attempt in bed.json("show", job)["attempts"]] == ["NODE_LOST", None]
    log = bed.muster("logs", job).stdout
    assert log.count("resuming after step") == 3
    assert "epoch 1/2 step 100" not in log
    assert len(set(re.findall(r"weights (\S+)", log))) == 1
    assert float(re.search(r"accuracy=(\S+)", log)[1]) >= 0.85


@pytest.mark.usefixtures("root")
def test_a_short_chaos_does_no_harm(tmp_path):
    assert chaos.run_in(tmp_path, BIN, argparse.Namespace(jobs=60, kills=12, cuts=6, seed=1))
