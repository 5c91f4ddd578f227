"""Links that are checked, nodes that are judged, and gangs that change their size."""

import re

import pytest
from harness import BIN, FOREVER, IS_SANITIZED, Gpus, eventually, gate
from testbed import ip

STALE_MOUNT = "echo Stale file handle; exit 1"


def node(user, name):
    return next(each for each in user.json("nodes") if each["name"] == name)


def sizes(user, job):
    return [len(attempt["replicas"]) for attempt in user.json("show", job)["attempts"]]


def await_size(user, job, size):
    eventually(
        lambda: (shown := user.json("show", job))["state"] == "RUNNING" and len(shown["replicas"]) == size
    )


def test_a_node_that_cannot_reach_the_rendezvous_is_replaced_or_the_pair_is_named(testbed):
    bed = testbed(3, "link_timeout: 1s")
    ip("-n", bed.namespace("h0"), "route add blackhole 10.77.0.11")
    job = bed.json("run", "-N", 2, "--", "true")
    assert re.search(
        "node-1 on h1 could not start: it cannot reach the rendezvous on h0 at 10.77.0.10",
        job["attempts"][0]["message"],
    )
    assert [replica["node"] for replica in job["replicas"]] == ["h0", "h2"]
    assert node(bed, "h1")["suspect"]
    result = bed.muster("run", "-w", "h0,h1", "--", "touch", "ran", check=False)
    assert result.returncode == 1
    assert re.search(r"at fault +network", result.stderr)
    assert "h1 could not start: it cannot reach the rendezvous on h0" in result.stderr
    assert not (bed.dir / "ran").exists()


def test_a_failed_check_drains_a_node_within_the_limit_until_it_passes(user, join):
    url = user.json("up", "--nodes", 1)["scheduler"]["url"]
    check = f"! cat {user.home}/$MUSTER_NODE.bad 2>/dev/null"
    for name in "ab":
        join(name, url, health_check=check, health_interval="100ms", cpus=2)
    user.write("a.bad", "checking\nno /data \x1b[31m\n")
    eventually(lambda: node(user, "a")["state"] == "DRAINED")
    assert node(user, "a")["reason"] == r"a failed health check: no /data \x1b[31m"
    user.write("b.bad", "no /data")
    eventually(lambda: node(user, "b")["suspect"])
    assert node(user, "b")["state"] == "READY"
    (user.home / "a.bad").unlink()
    eventually(lambda: (node(user, "a")["state"], node(user, "b")["state"]) == ("READY", "DRAINED"))
    assert len(node(user, "a")["faults"]) == 1


def test_the_check_runs_after_a_failure_and_the_restart_leaves_that_node(user, join):
    url = user.json("up", "--nodes", 1)["scheduler"]["url"]
    join(
        "a",
        url,
        health_check=f"[ ! -e {user.home}/bad ] || sleep 600",
        health_interval="1h",
        health_timeout="200ms",
        cpus=2,
    )
    user("node", "drain", "node-0")
    job = user.submit(
        "--max-restarts", 1, sh=f"[ $MUSTER_NODE != a ] && exit; [ -e bad ] && {FOREVER}; touch bad; exit 1"
    )
    eventually(lambda: "did not end within" in node(user, "a")["reason"])
    user("node", "resume", "node-0")
    user("wait", job)


def test_a_suspect_is_used_last_and_one_users_output_drains_nothing(muster):
    for _ in range(4):
        muster.run("-w", "node-0", sh=STALE_MOUNT, status=1)
    assert (node(muster, "node-0")["state"], len(node(muster, "node-0")["faults"])) == ("READY", 4)
    assert "used last, after job 4: file-server" in muster("nodes").stdout
    assert "node-0" not in muster.run("-N", 3, sh="echo on $MUSTER_NODE.").stdout.replace("[node-0]", "")
    muster.run("-N", 4, sh="true")
    muster("node", "resume", "node-0")
    assert not node(muster, "node-0")["suspect"]
    muster.run("-N", 4, "--max-restarts", 3, sh="exit 1", status=1)
    assert [(each["state"], each["suspect"]) for each in muster.json("nodes")] == [("READY", False)] * 4


def test_a_node_that_keeps_failing_is_drained(user):
    gpus = Gpus(user.home / "gpus", 4)
    user.env |= gpus.env
    user("up", "--nodes", 1)
    job = user.submit("--gpus", 1, sh=f"echo up; {FOREVER}")
    for attempt in range(3):
        eventually(
            lambda attempt=attempt: (
                (shown := user.json("show", job))["attempt"] == attempt and shown["state"] == "RUNNING"
            )
        )
        gpus.set(user.json("show", job)["replicas"][0]["gpu_indices"][0], ecc=1)
    eventually(lambda: node(user, "node-0")["state"] == "DRAINED")
    assert node(user, "node-0")["reason"].startswith("3 faults within 1d, the last being job 1: ")


@pytest.mark.skipif(IS_SANITIZED, reason="libtorch has no sanitized build")
@pytest.mark.slow
def test_an_elastic_training_shrinks_grows_and_learns(testbed):
    bed = testbed(3, "node_timeout: 3s\nresize_interval: 1s")
    command = [BIN / "muster-trainer", "--epochs", 1, "--global-batch", 96, "--log-every", 20]
    job = bed.muster("submit", "-N", "2:3", "--grace", 3, "--", *command).stdout.strip()
    eventually(lambda: "step=40 " in bed.muster("logs", job).stdout)
    bed.power_off("h2")
    eventually(lambda: re.search("with 2 ranks.*resuming.*step=", bed.muster("logs", job).stdout, re.DOTALL))
    bed.start("h2")
    bed.muster("wait", job)
    shown = bed.json("show", job)
    assert sizes(bed, job) == [3, 2, 3]
    assert [attempt["reason"] for attempt in shown["attempts"]][:2] == ["NODE_LOST", "RESIZED"]
    assert {each["name"]: each["latest"] for each in shown["metrics"]}["accuracy"] >= 0.85


def test_an_elastic_job_gives_way_in_part_and_takes_only_what_nobody_waits_for(user):
    config = user.write("s.yaml", "resize_interval: 1s\nprojects: {small: {max_gpus: 2}}")
    user("up", "--nodes", 4, "--gpus", 1, "--config", config)
    small = user.submit("-N", "1:4", "--gpus", 1, "--project", "small", sh=FOREVER)
    await_size(user, small, 2)
    user("cancel", small)
    user("wait", small, status=143)
    job = user.submit("-N", "2:4", "--gpus", 1, "--preemptible", sh=f"echo world $WORLD_SIZE; {FOREVER}")
    await_size(user, job, 4)
    urgent = user.submit("-N", 2, "--gpus", 1, sh=gate("done"))
    await_size(user, job, 2)
    user.await_log(job, "world 2", 2)
    user.touch("done")
    user("wait", urgent)
    await_size(user, job, 4)
    assert sizes(user, job) == [4, 2, 4]
    for wrong, message in [("3:2", "write MIN:MAX"), ("0:2", "--nodes"), ("5:9", "5 nodes")]:
        assert message in user.run("-N", wrong, sh="true", status=125).stderr


def test_a_rendezvous_that_nobody_reaches_moves_and_an_elastic_job_does_without_a_bad_link(testbed):
    bed = testbed(3, "link_timeout: 1s")
    for host in ["h1", "h2"]:
        ip("-n", bed.namespace(host), "route add blackhole 10.77.0.10")
    assert sorted(each["node"] for each in bed.json("run", "-N", 2, "--", "true")["replicas"]) == ["h1", "h2"]
    bed.muster("node", "resume", "h0", "h1")
    ip("-n", bed.namespace("h1"), "route delete blackhole 10.77.0.10")
    assert sizes(bed, bed.json("run", "-N", "2:3", "--", "true")["id"]) == [3, 2]


def test_an_elastic_element_leaves_room_for_the_others_and_old_ranks_keep_their_logs(muster):
    muster.run("--array", "0-1", "-N", "2:4", "--gpus", 4, sh="true")
    assert sizes(muster, "1_0") == [2]
    job = muster.submit("-N", "1:4", sh=f"echo rank $RANK; {FOREVER}")
    muster.await_log(job, "rank", 4)
    muster("node", "drain", "--evict", "node-3")
    await_size(muster, job, 3)
    assert "rank 3" in muster("logs", job, "--attempt", 0, "--rank", 3).stdout
