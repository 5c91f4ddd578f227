"""Each kind of damage to what the scheduler and the nodes store."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest
import zstandard
from damage import KINDS, damage
from harness import BIN, FOREVER, eventually, gate, is_alive, kill
from pulling import Gate, pulled
from raw_api import call, connect

BUSY = "retention_interval: 100ms"
LINES = "for i in $(seq 50); do echo line $i loss=$i; sleep 0.01; done"


def blob_of(user, content):
    return next(user.dir.glob(f"scheduler/blobs/[!.]*/{hashlib.sha256(content).hexdigest()}"))


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def await_deletions(user):
    """Until a new file that nothing needs has been through all stages of collection."""
    content = os.urandom(16)
    frame = base64.b64encode(zstandard.compress(content)).decode()
    assert call(connect(user), "PutBlobs", {"blobs": [frame]})[0] == 200
    garbage = next(user.dir.glob("scheduler/blobs/[!.]*")) / hashlib.sha256(content).hexdigest()
    places = [garbage.parents[1] / place / garbage.parent.name for place in ["", ".unused", ".expiring"]]
    eventually(lambda: not any((place / garbage.name).exists() for place in places))


def problems(user, *options, status=1):
    return json.loads(user("admin", "check", "--json", *options, status=status).stdout)["problems"]


@pytest.mark.parametrize("loss", ["missing", "emptied", "older", "foreign"])
def test_without_its_newest_store_the_scheduler_does_not_start(unshared_cluster, loss):
    user = unshared_cluster(BUSY)
    store, aside, old = user.dir / "scheduler" / "store", user.outside("aside"), user.outside("old")
    user("down")
    shutil.copytree(store, old)
    if loss == "foreign":
        shutil.rmtree(user.dir)
    user("up", "--unshared")
    user.run(sh="echo result > model.pt")
    user("down")
    store.rename(aside)
    if loss != "missing":
        store.mkdir() if loss == "emptied" else old.rename(store)
    before = contents(user.dir / "scheduler")
    refusal = user("up", status=1).stderr
    assert {"older": "has lost its newest changes", "foreign": "is of cluster"}.get(
        loss, "not its store"
    ) in refusal
    assert contents(user.dir / "scheduler").keys() == before.keys()
    shutil.rmtree(store, ignore_errors=True)
    aside.rename(store)
    user("up")
    assert pulled(user, 1) == {"model.pt": b"result\n"}


@pytest.mark.parametrize("harm", ["zeroed", "cut"])
def test_a_torn_write_ahead_log_is_repaired_and_no_id_comes_twice(user, harm):
    scheduler = user.json("up")["scheduler"]["pid"]
    user.run(sh="echo kept")
    last = user.submit("--hold", sh="true")
    kill(scheduler)
    log = max(user.dir.glob("scheduler/store/*.log"))
    log.write_bytes(log.read_bytes()[:-20] + (bytes(20) if harm == "zeroed" else b""))
    assert "muster admin check --repair" in user("up", status=1).stderr
    assert not problems(user)[0]["repaired"]
    assert "without the 1 commit after that" in problems(user, "--repair", status=0)[0]["message"]
    user("up")
    assert user.log(1, "--raw") == ["kept"]
    assert int(user.submit(sh="true")) > int(last)


@pytest.mark.parametrize("kind", KINDS)
def test_the_next_good_upload_replaces_a_damaged_blob(unshared_cluster, kind):
    user = unshared_cluster()
    library = Random(1).randbytes(100_000)
    user.write("lib.so", library)
    user.run(sh="true")
    damage(blob_of(user, library), kind, Random(2))
    shutil.rmtree(next(user.dir.glob("cache/*/code")))
    assert "lib.so" in user("pull", 1, "--code", user.outside("got"), status=1).stderr
    assert user.run(sh="wc -c < lib.so").stdout == "[node-0] 100000\n"
    assert pulled(user, 1, "--code") == {"lib.so": library}


@pytest.mark.parametrize("kind", ["delete", "flip"])
def test_a_damaged_list_of_files_harms_one_job_and_its_files_wait_for_it(unshared_cluster, kind):
    user = unshared_cluster(BUSY)
    user.run(sh="echo result > $MUSTER_OUTPUT_DIR/model")
    tree = next(user.dir.glob("scheduler/blobs/[!.]*/" + user.json("show", 1)["output_tree"]))
    whole = tree.read_bytes()
    damage(tree, kind, Random(3))
    user.run(sh="echo other > model.pt; muster checkpoint")
    assert pulled(user, 2) == {"model.pt": b"other\n"}
    assert tree.name in user("pull", 1, user.outside("got"), status=1).stderr
    assert [(each["path"], each["jobs"]) for each in problems(user)] == [(str(tree), ["1"])]
    await_deletions(user)
    tree.write_bytes(whole)
    assert pulled(user, 1) == {"model": b"result\n"}
    eventually(lambda: not any(user.dir.glob("scheduler/blobs/.until-repaired/*")))
    await_deletions(user)
    assert pulled(user, 1) == {"model": b"result\n"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_log_says_so_and_a_backup_repairs_it(unshared_cluster, kind):
    user = unshared_cluster()
    user.run(sh=f"{LINES}; echo result > model.pt")
    whole = user.log(1, "--raw")
    user("admin", "backup", user.outside("backups"))
    kill(user.json("up")["scheduler"]["pid"])
    log = next(user.dir.glob("scheduler/logs/1/*.log"))
    damage(log, kind, Random(4))
    damage(blob_of(user, b"result\n"), kind, Random(4))
    user("up")
    lines = user.log(1, "--raw")
    assert sum(f"{log} is damaged" in line for line in lines) == 1
    assert {line for line in lines if line and str(log) not in line} < set(whole)
    assert len(lines) >= len(whole) or kind != "flip"
    assert str(log) in user("metrics", 1).stderr
    assert [each["jobs"] for each in problems(user)] == [["1"], ["1"]]
    assert [each["repaired"] for each in problems(user, "--repair", status=0)] == [True, True]
    assert (user.log(1, "--raw"), pulled(user, 1)) == (whole, {"model.pt": b"result\n"})
    assert user.json("metrics", 1)[0]["count"] == 50
    assert problems(user, status=0) == []


def test_a_backup_keeps_the_last_copy_of_a_file_that_the_scheduler_has_lost(unshared_cluster):
    user = unshared_cluster()
    user.run(sh="echo result > model.pt")
    backup = ["admin", "backup", "--keep", 1, user.outside("backups")]
    user(*backup)
    blob_of(user, b"result\n").unlink()
    assert "'model.pt' is missing" in user(*backup, status=1).stderr
    user("admin", "check", "--repair")
    assert pulled(user, 1) == {"model.pt": b"result\n"}


def test_a_node_keeps_the_files_of_a_replica_whose_plan_is_damaged(unshared_cluster):
    user = unshared_cluster(nodes=1)
    job = user.submit(
        "--on-node-lost", "fail", sh=f"exec 3> model.pt; echo precious >&3; echo $$; exec {FOREVER}"
    )
    pid = int(eventually(lambda: user.log(job, "--raw"))[0])
    kill(user.json("up")["agents"][0]["pid"])
    next(user.dir.glob("node-0/replicas/*/plan")).write_bytes(b"")
    user("up")
    user("wait", job, status=1)
    assert not is_alive(pid)
    [copy] = eventually(lambda: user.json("show", job)["files"]["on_nodes"])
    assert Path(copy["dir"], "work", "model.pt").read_text() == "precious\n"


def test_a_node_keeps_files_of_a_job_that_the_scheduler_merely_does_not_know(unshared_cluster):
    user = unshared_cluster("blob_quota: 1M", nodes=1)
    user.run(sh="head -c 80M /dev/urandom > model.pt")
    known = eventually(lambda: next(user.dir.glob("node-0/kept/1-*"), None))
    unknown = known.with_name("7" + known.name[1:])
    unknown.mkdir()
    kill(user.json("up")["agents"][0]["pid"])
    user("rm", 1)
    user("up")
    eventually(lambda: not known.exists())
    assert unknown.exists()


def test_a_wrong_clock_erases_nothing_and_begin_follows_the_clock(user):
    config = user.write("s.yaml", f"{BUSY}\nnode_timeout: 1s")
    started = user.json("up", "--config", config)["scheduler"]
    kill(started["pid"])
    clock = user.write("clock", "+0")

    def set_clock(offset):
        user.write("draft", offset).replace(clock)

    faked = {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
        "DONT_FAKE_MONOTONIC": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    command = [BIN / "muster-scheduler", "--config", user.dir / "scheduler.yaml", "--config", config]
    with subprocess.Popen(command, env=faked) as scheduler:
        try:
            eventually(lambda: user("nodes", status=None).returncode == 0)
            user.run(sh="true")
            token = user.token("--ttl", "1d")
            later = user.submit("--begin", "now+1hours", sh="true")
            set_clock("+100d")
            user("wait", later, "--timeout", 30)
            user.token()
            set_clock("-100d")
            user("wait", user.submit(sh="true"))
            set_clock("+0")
            user.run("--store-files", sh="touch $MUSTER_OUTPUT_DIR/file")
            await_deletions(user)
            assert {"1", "2", "3"} < {job["id"] for job in user.json("queue", "--all")}
            user("nodes", env={"MUSTER_ADDR": started["url"], "MUSTER_TOKEN": token})
        finally:
            scheduler.kill()


def test_logs_expire_while_files_and_metrics_stay(unshared_cluster):
    user = unshared_cluster(f"{BUSY}\nkeep_logs: 1M")
    for job in (1, 2):
        user.run(sh=f"echo loss={job}; seq 150000; echo {job} > model.pt")
    eventually(lambda: not any(user.dir.glob("scheduler/logs/1/*.log")))
    kill(user.json("up")["scheduler"]["pid"])
    user("up")
    assert "this log has expired" in user("logs", 1).stdout
    assert (pulled(user, 1), user.json("metrics", 1)[0]["latest"]) == ({"model.pt": b"1\n"}, 1)
    assert user.log(2, "--raw")[-1] == "150000"
    user("admin", "check")


def test_an_array_lasts_as_long_as_its_elements(unshared_cluster):
    user = unshared_cluster(f"{BUSY}\nkeep_jobs: 1")
    user("wait", user.submit("--array", "1-2", sh="echo result > model.pt"))
    first, last = (user.json("run", "--", "true")["id"] for _ in range(2))
    eventually(lambda: user("show", first, status=None).returncode != 0)
    user("rm", 1)
    eventually(lambda: [job["id"] for job in user.json("queue", "--all")] == [last])


def test_progress_renews_the_budget_for_lost_nodes(unshared_cluster):
    user = unshared_cluster("max_relocations: 1\nmax_drained_percent: 0")
    stuck = Gate(user, "stuck")
    saves = f"[ -e {stuck.path} ] || {{ echo $MUSTER_ATTEMPT > model.pt; muster checkpoint; }}"
    job = user.submit(sh=f"{saves}; echo $MUSTER_ATTEMPT $PPID; {gate('never')}")
    for attempt in range(4):
        line = eventually(
            lambda attempt=attempt: [
                each for each in user.log(job, "--raw") if each.startswith(f"{attempt} ")
            ]
        )
        if attempt == 2:
            stuck.open()
        kill(int(line[0].split()[1]))
    ended = user.json("wait", job, status=1)[0]
    assert (ended["attempt"], ended["reason"]) == (3, "NODE_LOST")
