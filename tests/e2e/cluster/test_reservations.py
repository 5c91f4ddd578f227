"""Reservations, maintenance windows, rolling reboots, and the time limits of running jobs."""

import json
import time
from datetime import datetime

import pytest
from harness import FOREVER, eventually, gate, kill


def seconds(moment):
    return datetime.fromisoformat(moment.replace("Z", "+00:00")).timestamp()


def reserve(muster, name, *options):
    return muster.query("reserve", "create", name, *options)


def start(muster, *options, sh=FOREVER):
    job = muster.submit(*options, sh=sh)
    muster("wait", job, "--until", "running")
    return job


def test_short_jobs_fill_the_time_before_a_window_and_the_others_wait_for_its_end(muster):
    window = reserve(
        muster, "firmware", "--maintenance", "--start", "now+2hours", "--duration", "1h", "--note", "BIOS"
    )
    long, endless = (muster.submit("--gpus", 4, *options, sh="true") for options in [["--time", "3h"], []])
    muster.run("--nodes", 4, "--gpus", 4, "--time", "1h", sh="true")
    kill(muster.cluster["scheduler"]["pid"])
    muster.cluster = muster.json("up")
    for job in [long, endless]:
        shown = eventually(lambda job=job: (each := muster.json("show", job))["expected_start_at"] and each)
        assert shown["reason"] == "RESERVATION"
        assert seconds(shown["expected_start_at"]) == pytest.approx(seconds(window["end_at"]), abs=2)
    explained = muster("explain", long).stdout
    assert "the maintenance window firmware" in explained
    assert "--time" in explained
    assert muster.slurm("squeue", "-h", "-j", long, "-o", "%r").stdout == "Reservation\n"
    for command in ["reserve list", "top --once"]:
        assert "firmware" in muster(*command.split()).stdout
    muster("update", "--time", "1h", long)
    muster("wait", long)
    muster("reserve", "rm", "firmware")
    muster("wait", endless)


def test_no_job_runs_into_a_window_on_a_busy_cluster(muster):
    endless = start(muster, "--gpus", 4, "--grace", "1s", sh='[ "$MUSTER_ATTEMPT" = 1 ] || sleep 600')
    made = muster(
        "reserve", "create", "w", "--maintenance", "--start", "now+6seconds", "--duration", "3s", "--json"
    )
    assert f"will be stopped, unless they end before: {endless};" in made.stderr
    window = json.loads(made.stdout)
    array = muster.submit("--array", "1-60", "--gpus", 4, "--time", "0:03", "--grace", "0s", sh="sleep 0.4")
    muster("wait", endless, array)
    jobs = [muster.json("show", job) for job in [endless, *(f"{array}_{index}" for index in range(1, 61))]]
    placed = [seconds(attempt["placed_at"]) for job in jobs for attempt in job["attempts"]]
    assert not any(seconds(window["start_at"]) - 3 < each < seconds(window["end_at"]) for each in placed[1:])
    assert [attempt["reason"] for attempt in jobs[0]["attempts"]] == ["PREEMPTED", None]
    eventually(lambda: muster.query("reserve", "list") == [])


def test_a_reservation_is_for_its_members_who_name_it(muster):
    made = reserve(muster, "deadline", "--gpus", 6, "--project", "vision", "--duration", "1d")
    assert (made["state"], made["gpus"], len(made["nodes"])) == ("active", 6, 2)
    muster.run("--replicas", 10, "--gpus", 1, sh="true")
    outsider = muster.submit("--replicas", 11, "--gpus", 1, sh="true")
    assert "is not for" in muster("submit", "--reservation", "deadline", "--", "true", status=1).stderr
    own = ["--reservation", "deadline", "--project", "vision"]
    assert "too small" in muster("submit", *own, "--replicas", 7, "--gpus", 1, "--", "true", status=2).stderr
    assert "deadline" in muster("submit", "--reservation", "dedline", "--", "true", status=2).stderr
    muster.run(*own, "--replicas", 6, "--gpus", 1, sh="true")
    job = muster.sbatch(
        "--wait", "--reservation=deadline", "-A", "vision", "-G1", sh="echo $SLURM_JOB_RESERVATION"
    )
    assert muster.log(job, "--raw") == ["deadline"]
    assert muster.slurm("sacct", "-nXP", "-j", job, "-o", "Reservation").stdout == "deadline\n"
    assert muster.json("show", outsider)["reason"] == "RESERVATION"
    muster("reserve", "rm", "deadline")
    muster("wait", outsider)


def test_a_restart_and_a_growing_job_keep_out_of_a_window(user):
    user("up", "--nodes", 2, "--gpus", 1, "--config", user.write("s.yaml", "resize_interval: 1s"))
    job = start(user, "--nodelist", "node-0", "--gpus", 1, "--max-restarts", 1, sh=f"{gate('go')}; exit 1")
    reserve(user, "w", "--maintenance", "--nodes", "node-0", "--start", "now+1hour", "--duration", "1h")
    user.touch("go")
    eventually(lambda: user.json("show", job)["reason"] == "RESERVATION")
    user("cancel", job)
    elastic = start(user, "--nodes", "1:2", "--gpus", 1)
    user.run("--time", "10m", sh="sleep 2")
    assert [replica["node"] for replica in user.json("show", elastic)["replicas"]] == ["node-1"]
    user("reserve", "rm", "w")
    eventually(lambda: len(user.json("show", elastic)["replicas"]) == 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--maintenance", "--duration"),
        ("--duration 1h", "--users or --project"),
        ("--maintenance --duration 0", "above 0"),
        ("--maintenance --duration 2d --repeat daily", "repeat before it has ended"),
        ("--maintenance --duration 1h --start 2020-01-01", "ended already"),
        ("--maintenance --duration 1h --start soon", "--start"),
        ("--maintenance --duration 1h --nodes=", "--nodes is empty"),
        ("--maintenance --duration 1h --nodes gpu9", "no node 'gpu9'"),
        ("--users a --duration 1h --nodes 5", "needs 5 nodes"),
        ("--users a --duration 1h --gpus h100:1", "needs 1 h100 GPU"),
    ],
)
def test_a_bad_reservation_is_refused(muster, options, words):
    assert words in muster("reserve", "create", "w", *options.split(), status=2).stderr
    assert muster.query("reserve", "list") == []


def test_a_reservation_without_a_start_stops_no_job(muster):
    job = start(muster)
    assert (
        "it would stop 1 job"
        in muster("reserve", "create", "w", "--maintenance", "--duration", "1h", status=1).stderr
    )
    assert job not in [
        each
        for node in reserve(muster, "w", "--users", "a", "--nodes", 3, "--duration", "1h")["nodes"]
        for each in next(n for n in muster.json("nodes") if n["name"] == node)["jobs"]
    ]


def test_the_time_limit_of_a_running_job_changes_but_not_into_a_reservation(muster):
    job = start(muster, "--time", "1h", "--grace", "0s")
    reserve(muster, "w", "--maintenance", "--start", "now+3hours", "--duration", "1h")
    assert "maintenance window w" in muster("update", "--time", "4h", job, status=None).stderr
    muster.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=+30")
    assert muster.json("show", job)["spec"]["time_limit_s"] == 5400
    muster("update", "--time", "1s", job)
    muster("wait", job, status=None)
    assert muster.json("show", job)["reason"] == "TIME_LIMIT"


@pytest.mark.slow
def test_a_job_that_is_extended_outlives_its_old_limit(muster):
    job = start(muster, "--time", "10s", sh=gate("go"))
    muster("update", "--time", "1h", job)
    kill(muster.cluster["agents"][0]["pid"])
    muster.cluster = muster.json("up")
    time.sleep(12)
    muster.touch("go")
    muster("wait", job)


def test_only_an_administrator_lengthens_a_running_job(multi_user_cluster):
    lab = multi_user_cluster(1)
    user = lab.member("user1")
    job = start(user, "--time", "2h")
    assert "administrator" in user("update", "--time", "3h", job, status=1).stderr
    user("update", "--time", "1h", job)
    lab.member("admin1")("update", "--time", "3h", job)
    assert user.json("show", job)["spec"]["time_limit_s"] == 3 * 3600


def test_a_drain_can_be_waited_for(muster):
    job = start(muster, "--nodelist", "node-1", sh=gate("go"))
    drain = muster.start("node", "drain", "--wait", "node-[0-1]", text=True)
    assert any("waiting for the jobs on node-1" in line for line in drain.stderr)
    muster.touch("go")
    assert drain.wait() == 0
    assert muster.json("show", job)["state"] == "SUCCEEDED"


def test_a_command_that_fails_ends_a_rolling_reboot(muster):
    command = f"echo $MUSTER_NODE >> {muster.home}/ran; [ $MUSTER_NODE != node-1 ] || ! echo no such package"
    assert "no such package" in muster("node", "reboot", "node-[0-3]", "--command", command, status=1).stderr
    assert muster.read("ran").split() == ["node-0", "node-1"]
    assert [node["state"] for node in muster.json("nodes")] == ["READY", "DRAINED", "READY", "READY"]
    muster("node", "reboot", "node-1")
    assert muster.json("nodes")[1]["state"] == "READY"


def test_an_eviction_hurries_a_reboot_and_the_node_still_returns(muster):
    job = start(muster, "--nodelist", "node-0")
    muster("node", "reboot", "--no-wait", "node-0")
    muster("node", "drain", "--evict", "node-0")
    eventually(lambda: muster.json("show", job)["attempt"] == 1)
    assert muster.json("nodes")[0]["reboot"]["phase"] == "DONE"


def test_a_jobs_grace_ends_before_a_window(muster):
    running = start(muster, "--grace", "5m")
    reserve(muster, "w", "--maintenance", "--start", "now+4minutes", "--duration", "1h")
    eventually(lambda: muster.json("show", running)["reason"] == "RESERVATION")
    assert muster.json("show", muster.submit("--time", "3:40", sh="true"))["reason"] == "RESERVATION"
    muster.run("--time", "2m", "--grace", "10s", sh="true")


def test_the_reservation_that_decides_the_start_is_the_one_named(muster):
    reserve(muster, "first", "--users", "a", "--gpus", 5, "--duration", "1h")
    reserve(muster, "second", "--maintenance", "--start", "now+2hours", "--duration", "1h")
    job = muster.submit("--time", "3h", "--gpus", 1, sh="true")
    assert "window second" in muster.json("show", job)["message"]
    assert "reserved: first" in muster("nodes").stdout
