import json
import os
import shutil
import signal

import pytest
from harness import FOREVER, PYTHON, eventually, gate, is_alive, is_connected, kill, read_until
from pulling import Gate, pulled, said


def states(user):
    return {job["name"]: job["reason"] or job["state"] for job in user.json("queue", "--all")}


def test_a_restore_keeps_what_runs_and_runs_nothing_twice_unasked(user):
    user("up", "--cpus", 2, "--gpus", 1)
    long = user.submit("-J", "long", sh=f"echo before; {gate('end')}; echo after")
    short = user.submit("-J", "short", sh=f"echo ran >> short; {gate('go')}")
    queued = user.submit("-J", "queued", sh="echo ran >> queued")
    user("wait", long, short, "--until", "running")
    assert user("admin", "backup", "backups").stderr.startswith("backup 1 ")
    assert (user.home / "backups").stat().st_mode & 0o077 == 0
    user.touch("go")
    user("wait", short, queued)
    later = user.submit("-J", "later", "--gpus", 1, "--cpus", 1, sh=f"echo $$; exec {FOREVER}")
    pid = int(eventually(lambda: user.log(later, "--raw"))[0])

    user("admin", "restore", "backups")
    expected = {"long": "RUNNING", "short": "HELD", "queued": "HELD", "later": "RUNNING"}
    eventually(lambda: states(user) == expected)
    assert user.json("nodes")[0]["gpus"][0]["job"] == later
    assert is_alive(pid)
    new = user.submit("--gpus", 1, "--cpus", 1, sh="true")
    assert int(new) > int(later)
    user.touch("end")
    assert user.json("wait", long)[0]["attempt"] == 0
    assert user.log(long, "--raw") == ["before", "after"]
    assert user.json("show", new)["state"] == "PENDING"
    user("cancel", later)
    user("wait", new)
    assert not is_alive(pid)
    assert [(user.home / name).read_text() for name in ("short", "queued")] == ["ran\n"] * 2
    user("release", queued)
    user("wait", queued)


def test_a_lost_disk_is_restored_from_the_newest_backup_even_twice(user):
    user("up")
    for _ in range(2):
        user.run(sh="true")
        user("admin", "backup", "backups")
    issued = set()
    for _ in range(3):
        user("down")
        shutil.rmtree(user.dir / "scheduler")
        user("admin", "restore", "backups")
        assert [job["id"] for job in user.json("queue", "--all")] == ["1", "2"]
        issued.add(user.submit(sh="true"))
    assert len(issued) == 3


def test_a_bad_backup_changes_nothing(user):
    user("up")
    assert "has other files than backups" in user("admin", "backup", ".", status=2).stderr
    user("admin", "backup", "backups")
    user.run(sh="true")
    assert "there is no backup in" in user("admin", "restore", "nothing", status=1).stderr
    for path in (user.home / "backups" / "private").rglob("MANIFEST*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert "cannot restore" in user("admin", "restore", "backups", status=1).stderr
    assert len(user.json("queue", "--all")) == 1


def test_what_happened_to_running_jobs_since_the_backup_misleads_nobody(user):
    user.write("s.yaml", "node_timeout: 3s")
    agent = user.json("up", "--cpus", 4, "--config", "s.yaml")["agents"][0]["pid"]
    stubborn = user.submit("-J", "stubborn", sh=f"trap '' TERM; echo up; {gate('end')}")
    strict = user.submit("-J", "strict", "--on-node-lost", "fail", sh=f"echo up; {gate('go')}")
    code = (
        "import signal as s, time; s.signal(s.SIGUSR1, lambda *_: print('got')); print('up'); time.sleep(600)"
    )
    steady = user("submit", "-J", "steady", "--", PYTHON, "-c", code).stdout.strip()
    for job in (stubborn, strict, steady):
        user.await_log(job, "up")
    user("admin", "backup", "backups")
    user.touch("go")
    user("wait", strict)
    user("cancel", stubborn)
    user("signal", "USR1", steady)
    user.await_log(steady, "got")
    follower = user.start("run", "-J", "followed", "--", "sh", "-c", f"echo up; {gate('end')}")
    read_until(follower.stdout.fileno(), "up")

    user("admin", "restore", "backups")
    user.touch("end")
    assert follower.wait() == 0
    expected = {"stubborn": "HELD", "strict": "HELD", "steady": "RUNNING", "followed": "SUCCEEDED"}
    eventually(lambda: states(user) == expected)
    user("signal", "USR1", steady)
    user.await_log(steady, "got", 2)
    # It has been seen since the restore, so a lost node is an ordinary one.
    kill(agent)
    eventually(lambda: states(user)["steady"] == "WAITING_FOR_NODES")


def lose_scheduler(user):
    """Its process and its disk. The agents and their jobs go on."""
    kill(user.json("up")["scheduler"]["pid"])
    shutil.rmtree(user.dir / "scheduler")


def back_up(user, *options):
    return json.loads(user("admin", "backup", "--json", user.outside("backups"), *options).stdout)


def test_a_backup_has_files_logs_and_configuration_and_copies_each_once(unshared_cluster):
    user = unshared_cluster()
    user.write("code", "text")
    user.run(sh="echo loss=0.5; head -c 3M /dev/urandom > model.pt")
    results = pulled(user, 1)
    first = back_up(user)
    assert first["bytes"] > first["copied_bytes"] > 3 << 20
    user.run(sh="echo second")
    assert 0 < back_up(user)["copied_bytes"] < 10_000
    assert "state_dir" in user.outside("backups/config/2/scheduler.yaml").read_text()
    lose_scheduler(user)
    user("admin", "restore", user.outside("backups"))
    assert pulled(user, 1) == results
    assert pulled(user, 1, "--code") == {"code": b"text"}
    assert [user.log(job, "--raw") for job in (1, 2)] == [["loss=0.5"], ["second"]]
    user("admin", "check")


def test_keep_deletes_old_backups_and_what_only_they_need(unshared_cluster):
    user = unshared_cluster("retention_interval: 100ms")
    backups = user.outside("backups")

    def large_files(directory):
        return sum(path.stat().st_size > 900_000 for path in directory.glob("blobs/[!.]*/*"))

    for job in (1, 2, 3):
        user.run(sh="echo $MUSTER_JOB_ID; head -c 1M /dev/urandom > model.pt")
        back_up(user, "--keep", 2)
        user("rm", job)
        eventually(lambda: large_files(user.dir / "scheduler") == 0)
    assert large_files(backups) == 2
    assert sorted(path.name for path in (backups / "logs").iterdir()) == ["2", "3"]
    assert "there is no backup 1 in" in user("admin", "restore", "--number", 1, backups, status=1).stderr
    user("admin", "restore", "--number", 2, backups)
    assert (len(pulled(user, 2)["model.pt"]), user.log(2, "--raw")) == (1 << 20, ["2"])


def test_only_the_backup_that_is_restored_must_be_whole(user):
    user("up")
    backups = user.outside("backups")
    for _ in range(2):
        user.run(sh="true")
        back_up(user)
    next(backups.glob("private/1/MANIFEST*")).unlink()
    assert "backup 1" in back_up(user)["warnings"][0]
    assert "restored backup 3" in user("admin", "restore", backups).stderr
    (backups / "manifests" / "3").unlink()
    said_so = user("admin", "restore", backups).stderr
    assert "restored backup 2" in said_so
    assert "backup 3 was never finished" in said_so
    next(backups.glob("private/2/MANIFEST*")).unlink()
    assert "choose an older one with --number" in user("admin", "restore", backups, status=1).stderr


def test_another_clusters_backups_are_never_pruned(user):
    user("up")
    back_up(user)
    user("down")
    shutil.rmtree(user.dir)
    user("up")
    refused = user("admin", "backup", "--keep", 1, user.outside("backups"), status=2)
    assert "the backups of another cluster" in refused.stderr


def test_a_restore_keeps_the_results_of_jobs_that_ended_since(unshared_cluster):
    user = unshared_cluster("retention_interval: 100ms")
    go = Gate(user)
    earlier = user.submit(sh=f"{go}; echo earlier > model.pt")
    user("wait", earlier, "--until", "running")
    back_up(user)
    go.open()
    user("wait", earlier)
    user.run(sh="echo logged; echo later > model.pt")
    assert "1 job submitted or requeued since" in user("admin", "restore", user.outside("backups")).stderr
    assert [pulled(user, job)["model.pt"] for job in (1, 2)] == [b"earlier\n", b"later\n"]
    assert user.log(2, "--raw") == ["logged"]


def test_files_that_only_a_lost_store_knew_are_set_aside(unshared_cluster):
    user = unshared_cluster("retention_interval: 100ms")
    back_up(user)
    user.run(sh="head -c 1M /dev/urandom > model.pt")
    user("down")
    shutil.rmtree(user.dir / "scheduler" / "store")
    assert "stored data that no job names is kept" in user("admin", "restore", user.outside("backups")).stderr
    user.run(sh="true")
    assert any(path.stat().st_size > 900_000 for path in user.dir.glob("scheduler/blobs/.replaced-*/*/*"))


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("submitted", ["before", "after", "restarted"])
def test_a_running_job_goes_on_with_all_its_files_and_output(unshared_cluster, submitted, nodes):
    user = unshared_cluster()
    user.write("code", "from the snapshot\n")
    backed_up, restored = Gate(user, "backed-up"), Gate(user, "restored")
    fails_once = "[ $MUSTER_ATTEMPT = 0 ] && exit 1" if submitted == "restarted" else ""
    code = f"""
        [ -e last-$RANK ] && exec cat code last-$RANK tokenizer-$RANK
        echo old > old-$RANK; muster checkpoint
        echo first; {backed_up}; {fails_once}
        rm old-$RANK; echo words > tokenizer-$RANK; muster checkpoint; echo second; {restored}
        echo 9 > last-$RANK; muster checkpoint; echo third; {FOREVER}"""
    if submitted == "after":
        back_up(user)
    job = user.submit("--nodes", nodes, "--max-restarts", 1, "--grace", 0, sh=code)
    user.await_log(job, "first", nodes)
    if submitted != "after":
        back_up(user)
    backed_up.open()
    user.await_log(job, "second", nodes)
    attempt = user.json("show", job)["attempt"]
    lose_scheduler(user)
    user("admin", "restore", user.outside("backups"))

    eventually(
        lambda: (user.json("show", job, status=None) if states(user) else {}).get("attempt") == attempt
    )
    expected = {f"tokenizer-{rank}": b"words\n" for rank in range(nodes)}
    eventually(lambda: user("pull", job, "--list", status=None).stdout.count("tokenizer") == nodes)
    eventually(lambda: pulled(user, job) == expected)
    restored.open()
    user.await_log(job, "third", nodes)
    assert sorted(said(user("logs", job))) == sorted(["first", "second", "third"] * nodes)
    user("requeue", job)
    user("wait", job)
    assert sorted(said(user("logs", job))) == sorted(["from the snapshot", "9", "words"] * nodes)
    user("admin", "check")


def test_a_job_that_ends_while_the_scheduler_is_lost_delivers_to_the_restored_one(unshared_cluster):
    user = unshared_cluster()
    back_up(user)
    go = Gate(user)
    job = user.submit(sh=f"echo 1 > model.pt; muster checkpoint; echo $$; {go}; echo done")
    pid = int(eventually(lambda: user.log(job, "--raw"))[0])
    lose_scheduler(user)
    go.open()
    eventually(lambda: not is_alive(pid))
    user("admin", "restore", user.outside("backups"))
    eventually(lambda: list(states(user).values()) == ["SUCCEEDED"])
    assert (pulled(user, job), user.log(job, "--raw")) == ({"model.pt": b"1\n"}, [str(pid), "done"])


def test_a_job_is_not_called_unknown_while_its_node_may_still_tell_of_it(user):
    agent = user.json("up")["agents"][0]["pid"]
    back_up(user)
    job = user.submit(sh=FOREVER)
    user("wait", job, "--until", "running")
    lose_scheduler(user)
    os.kill(agent, signal.SIGSTOP)
    restoring = user.start("admin", "restore", user.outside("backups"))
    eventually(lambda: user("queue", "--json", status=None).stdout.strip() == "[]")
    asking = user.start("wait", job, "--until", "running")
    read_until(asking.stderr.fileno(), "scheduler")
    os.kill(agent, signal.SIGCONT)
    assert (asking.wait(), restoring.wait()) == (0, 0)


def test_an_element_that_started_after_the_backup_runs_once(user):
    user("up")
    array = user.submit("--hold", "--array", "0-1%1", sh=f"echo $MUSTER_JOB_ID >> ran; {gate('go')}")
    back_up(user)
    user("release", array)
    user.await_file("ran")
    lose_scheduler(user)
    user("admin", "restore", user.outside("backups"))
    eventually(lambda: user.json("show", f"{array}_0")["state"] == "RUNNING")
    user.touch("go")
    user("release", array)
    user("wait", array)
    assert len(user.read("ran").split()) == 2


def restore(user, state):
    if state == "lost":
        lose_scheduler(user)
    user("admin", "restore", user.outside("backups"))


@pytest.mark.parametrize("state", ["lost", "readable"])
@pytest.mark.parametrize(("options", "job"), [([], "1"), (["--array", "0-1"], "1_1")], ids=["job", "element"])
def test_a_job_that_was_requeued_since_the_backup_has_its_new_outcome(unshared_cluster, state, options, job):
    user = unshared_cluster()
    go = Gate(user)
    second = f"echo second; {go}; echo new > model.pt; exit 5"
    user.run(*options, sh=f"[ $MUSTER_ATTEMPT = 0 ] || {{ {second}; }}; echo old > model.pt")
    back_up(user)
    user("requeue", job)
    user.await_log(job, "second")
    waiting = user.start("wait", 1)
    eventually(lambda: is_connected(waiting.pid))
    restore(user, state)
    eventually(lambda: user.json("show", job)["state"] == "RUNNING")
    assert [each["id"] for each in user.json("queue", "--all")].count(job) == 1
    go.open()
    assert waiting.wait() == 5, waiting.stderr.read()
    assert pulled(user, job) == {"model.pt": b"new\n"}


def test_a_readable_store_gives_back_later_runs_and_waiting_jobs(unshared_cluster):
    user = unshared_cluster()
    user.run(sh="echo $MUSTER_ATTEMPT > model.pt")
    back_up(user)
    user("requeue", 1)
    user("wait", 1)
    waiting = user.submit("--begin", "now+1hour", sh="true")
    restore(user, "readable")
    assert pulled(user, 1) == {"model.pt": b"1\n"}
    assert user.json("show", waiting)["reason"] == "HELD"


@pytest.mark.parametrize("submitted", ["before", "after"])
def test_an_array_goes_on_where_a_readable_store_has_it(user, submitted):
    user("up")
    if submitted == "after":
        back_up(user)
    code = f"echo $MUSTER_ARRAY_INDEX | tee -a ran; [ $MUSTER_ARRAY_INDEX != 2 ] || {{ {gate('go')}; }}"
    array = user.submit("--hold", "--array", "0-3%1", sh=code)
    if submitted == "before":
        back_up(user)
    user("release", array)
    user.await_log(f"{array}_2", "2")
    restore(user, "readable")
    user("release", array)
    user.touch("go")
    user("wait", array)
    assert user.read("ran").split() == ["0", "1", "2", "3"]
    assert user.log(f"{array}_1", "--raw") == ["1"]


def test_an_element_of_a_lost_array_says_so(user):
    user("up")
    back_up(user)
    user.submit("--array", "5-9%1", sh=f"echo up; {FOREVER}")
    user.await_log("1_5", "up")
    restore(user, "lost")
    assert "it was 1_5, and a restore has lost that array" in user("show", 2).stdout


def test_a_recalled_job_takes_its_predecessors_files_again(unshared_cluster):
    user = unshared_cluster()
    user.run(sh="echo base > base.pt")
    user.run(sh="echo more > more.pt")
    back_up(user)
    job = user.submit(
        "-d", "afterok:1:2", "--grace", 0, sh=f"cat base.pt more.pt; [ $MUSTER_ATTEMPT = 1 ] || {FOREVER}"
    )
    user.await_log(job, "more")
    restore(user, "lost")
    user("requeue", job)
    user("wait", job)
    assert said(user("logs", job)) == ["base", "more"]
