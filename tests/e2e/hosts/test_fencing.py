"""Peers that confirm a death, and the fence between two attempts."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import fence_run
import pytest
from harness import BIN, FOREVER, PROGRAMS, PYTHON, eventually, is_alive
from testbed import ip

# Only the peers can declare a node down in these tests' time.
PATIENT = "node_timeout: 1h"
TICKS = "while :; do echo $MUSTER_ATTEMPT >> {}; sleep 0.02; done"


def start(bed, *options, sh=FOREVER):
    job = bed.muster("submit", *options, "--", "sh", "-c", sh).stdout.strip()
    return job, await_attempt(bed, job, 0)


def await_attempt(bed, job, number):
    def shown_when_up():
        shown = bed.json("show", job)
        return shown["attempt"] == number and shown["state"] == "RUNNING" and shown

    return eventually(shown_when_up)


def pid_of(shown, position):
    return shown["replicas"][position]["processes"][0]["pid"]


def is_frozen(pid):
    """The signal stays pending for a shell whose child was stopped between its vfork and its exec."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return "stopped" in status["State"] or int(status["ShdPnd"], 16) & 1 << (signal.SIGSTOP - 1)


def await_ticks(ledger, seconds):
    """Returns once one process has run for at least that long, and so has not been frozen for good."""
    eventually(ledger.exists)
    wanted = len(fence_run.attempts_in(ledger)) + 50 * seconds
    eventually(lambda: len(fence_run.attempts_in(ledger)) >= wanted)


@contextlib.contextmanager
def hung_file_server(bed, host, path):
    """On that host, `path` is a FUSE mount that nobody serves."""
    enter = ["nsenter", f"--target={bed.daemons[host].pid}", "--mount"]
    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        mount = ["mount", "--internal-only", "--no-canonicalize", "-t", "fuse", "-o", options, "none", path]
        subprocess.run([*enter, *mount], pass_fds=[device.fileno()], check=True)
        try:
            yield
        finally:
            subprocess.run([*enter, "umount", "--lazy", "--no-canonicalize", path], check=True)


def test_a_host_that_nobody_hears_is_dead_and_its_old_attempt_yields_to_the_next(testbed):
    bed = testbed(4, PATIENT)
    ledger = bed.dir / "ledger"
    job, first = start(bed, "--nodes", 3, sh=f"({TICKS.format(ledger)}) & wait")
    await_ticks(ledger, 3)
    bed.cut("h1")
    second = await_attempt(bed, job, 1)
    assert [replica["node"] for replica in second["replicas"]] == ["h0", "h3", "h2"]
    assert second["failure"]["message"].endswith("its node was silent for 2s, also to its peers")
    assert not is_alive(pid_of(first, 1))
    await_ticks(ledger, 3)
    assert fence_run.count_late_writes(fence_run.attempts_in(ledger)) == 0
    bed.mend("h1")
    eventually(
        lambda: "a later attempt has taken its place" in bed.muster("logs", job, "--attempt", 0).stdout
    )


def test_the_users_next_job_fences_a_cancelled_one_that_is_cut_off(testbed):
    bed = testbed(2, "node_timeout: 2s")
    ledger = bed.dir / "ledger"
    job, first = start(bed, "--nodelist", "h0", sh=TICKS.format(ledger))
    await_ticks(ledger, 1)
    bed.cut("h0")
    bed.muster("cancel", job)
    eventually(lambda: bed.json("show", job)["state"] == "CANCELLED")
    assert is_alive(pid_of(first, 0))
    start(bed, sh=f"MUSTER_ATTEMPT=1; {TICKS.format(ledger)}")
    assert not is_alive(pid_of(first, 0))
    await_ticks(ledger, 1)
    assert fence_run.count_late_writes(fence_run.attempts_in(ledger)) == 0


@pytest.mark.parametrize("fault", ["scheduler's link", "agent", "peers' links", "paused processes"])
def test_a_host_that_somebody_hears_lives(testbed, fault):
    bed = testbed(3, PATIENT)
    ledger = bed.dir / "ledger"
    job, first = start(bed, "--nodes", 3, sh=f"[ $RANK = 0 ] || {FOREVER}; {TICKS.format(ledger)}")
    await_ticks(ledger, 1)
    if fault == "agent":
        bed.kill("h1")
    elif fault == "paused processes":
        for pid in (bed.daemons["h1"].pid, pid_of(first, 1)):
            os.kill(pid, signal.SIGSTOP)
    else:
        lost = "10.77.0.1" if fault == "scheduler's link" else "10.77.0.8/29"
        ip("-n", bed.namespace("h1"), "route add blackhole", lost)
    await_ticks(ledger, 5)
    assert bed.json("show", job)["state"] == "RUNNING"
    assert "DOWN" not in [node["state"] for node in bed.json("nodes")]
    if fault == "agent":
        # The testbed clears away only the replicas of agents that run.
        bed.start("h1")


def test_a_host_that_its_peers_never_heard_gets_the_whole_timeout(testbed):
    bed = testbed(2, "node_timeout: 6s\nlink_timeout: 0s")
    ip("-n", bed.namespace("h1"), "route add blackhole 10.77.0.8/29")
    job, _ = start(bed, "--nodes", 2, "--on-node-lost", "fail")
    bed.cut("h1")
    assert "its node was silent for 6s\n" in bed.muster("wait", job, check=False).stderr


def test_a_job_is_frozen_only_while_it_reaches_neither_the_scheduler_nor_its_disk(testbed):
    bed = testbed(1, PATIENT)
    ledger = bed.dir / "ledger"
    job, first = start(bed, sh=f"trap 'echo continued' CONT; {TICKS.format(ledger)}")
    files = Path(first["checkpoint_dir"]).parent
    bed.kill("scheduler")
    await_ticks(ledger, 4)
    bed.start("scheduler")
    eventually(lambda: bed.json("nodes")[0]["state"] == "READY")
    with hung_file_server(bed, "h0", files):
        await_ticks(ledger, 4)
        assert bed.muster("logs", job).stdout == ""
        bed.kill("scheduler")
        eventually(lambda: is_frozen(pid_of(first, 0)))
        bed.start("scheduler")
        await_ticks(ledger, 1)
        assert "it was frozen for" in eventually(lambda: bed.muster("logs", job).stdout)
        bed.kill("scheduler")
        eventually(lambda: is_frozen(pid_of(first, 0)))
    await_ticks(ledger, 1)
    bed.start("scheduler")
    assert bed.json("show", job)["attempt"] == 0


@pytest.mark.parametrize("regains", ["scheduler", "disk"])
def test_a_frozen_attempt_that_has_a_successor_never_runs_again(testbed, regains):
    bed = testbed(2, "node_timeout: 3s")
    ledger = bed.dir / "ledger"
    job, first = start(bed, sh=f"trap 'echo 0 >> {ledger}' TERM CONT; {TICKS.format(ledger)}")
    with hung_file_server(bed, "h0", Path(first["checkpoint_dir"]).parent):
        bed.cut("h0")
        await_attempt(bed, job, 1)
        await_ticks(ledger, 1)
        assert is_frozen(pid_of(first, 0))
        if regains == "scheduler":
            bed.mend("h0")
            eventually(lambda: not is_alive(pid_of(first, 0)))
    eventually(lambda: not is_alive(pid_of(first, 0)))
    assert fence_run.count_late_writes(fence_run.attempts_in(ledger)) == 0


def test_a_job_that_deletes_its_directories_outlives_the_scheduler_and_is_still_fenced(testbed):
    bed = testbed(2, "node_timeout: 3s")
    ledger = bed.dir / "ledger"
    job, first = start(bed, sh=f'rm -r "${{MUSTER_OUTPUT_DIR%/*}}"; {TICKS.format(ledger)}')
    bed.kill("scheduler")
    await_ticks(ledger, 4)
    bed.start("scheduler")
    bed.cut("h0")
    await_attempt(bed, job, 1)
    assert not is_alive(pid_of(first, 0))


def test_a_job_from_elsewhere_is_fenced_on_the_shared_path_and_only_by_its_user(multi_user_cluster):
    lab = multi_user_cluster(2, "node_timeout: 3s\nshared_paths: [/srv]")
    user, other = lab.member("user1"), lab.member("user2")
    ledger = lab.srv / "ledger"
    job = user.submit(sh=TICKS.format("/srv/ledger"))
    first = await_attempt(lab, job, 0)
    forged = f"/srv/.muster-fence-{first['attempts'][0]['uid']}"
    assert other.sh(f"touch {forged}").returncode == 0
    await_ticks(ledger, 2)
    assert other.sh(f"rm {forged}").returncode == 0
    lab.cut("h0")
    await_attempt(lab, job, 1)
    assert not is_alive(pid_of(first, 0))
    await_ticks(ledger, 1)
    assert fence_run.count_late_writes(fence_run.attempts_in(ledger)) == 0


def test_a_job_that_may_write_only_deep_within_a_shared_path_is_fenced_there(multi_user_cluster):
    lab = multi_user_cluster(2, "node_timeout: 3s\nshared_paths: [/srv/disk]")
    own = lab.srv / "disk/projects/vision"
    own.mkdir(parents=True)
    own.chmod(0o777)
    job = lab.member("user1").submit(sh=TICKS.format("/srv/disk/projects/vision/ledger"))
    first = await_attempt(lab, job, 0)
    await_ticks(own / "ledger", 1)
    lab.cut("h0")
    await_attempt(lab, job, 1)
    assert not is_alive(pid_of(first, 0))
    await_ticks(own / "ledger", 1)
    assert fence_run.count_late_writes(fence_run.attempts_in(own / "ledger")) == 0


@pytest.mark.usefixtures("root")
def test_random_cuts_leave_no_late_write(tmp_path):
    tally = fence_run.run_in(tmp_path, BIN, jobs=2, cuts=4, seed=2)
    assert tally["restarts"] > 0
    assert tally["late writes"] == 0


def start_saver(bed, way):
    job = bed.muster(
        "submit", "--nodes", 2, "--grace", "1h", "--on-node-lost", "fail",
        "--", PYTHON, PROGRAMS / "saves_on_term.py", way,
    ).stdout.strip()  # fmt: skip
    eventually(lambda: bed.muster("logs", job).stdout.count("ready") == 2)
    return job


def test_a_rank_that_hangs_with_a_dead_peer_does_not_use_up_the_grace(testbed):
    bed = testbed(2, PATIENT)
    job = start_saver(bed, "reduces")
    bed.cut("h1")
    eventually(lambda: bed.json("show", job)["state"] == "FAILED")
    assert "waiting in a collective operation" in bed.muster("logs", job, "--rank", 0).stdout


@pytest.mark.parametrize("way", ["writes beside a collective", "awaits an answer", "sleeps"])
def test_a_rank_that_saves_after_its_peers_death_keeps_its_grace(testbed, way):
    bed = testbed(2, PATIENT)
    job = start_saver(bed, way)
    bed.cut("h1")
    eventually(lambda: bed.json("show", job)["state"] == "FAILED")
    assert bed.muster("logs", job, "--rank", 0, "--raw").stdout.endswith("saved\n")
