import shutil

from harness import FOREVER, PYTHON, eventually, gate, is_alive, kill, read_until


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
    later = user.submit("--gpus", 1, "--cpus", 1, sh=f"echo $$; exec {FOREVER}")
    pid = int(eventually(lambda: user.log(later, "--raw"))[0])

    user("admin", "restore", "backups")
    eventually(lambda: states(user) == {"long": "RUNNING", "short": "HELD", "queued": "HELD"})
    node = user.json("nodes")[0]
    assert (node["gpus"][0]["state"], node["gpus"][0]["job"]) == ("HELD", later)
    assert f"kept replica of job {later}" in user("nodes").stdout
    assert is_alive(pid)
    new = user.submit("--gpus", 1, "--cpus", 1, sh="true")
    assert int(new) > int(later)
    user.touch("end")
    assert user.json("wait", long)[0]["attempt"] == 0
    assert user.log(long, "--raw") == ["before", "after"]
    assert user.json("show", new)["state"] == "PENDING"
    user("node", "drain", "--evict", "node-0")
    user("node", "resume", "node-0")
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
    for _ in range(2):
        user("down")
        shutil.rmtree(user.dir / "scheduler")
        user("admin", "restore", "backups")
        assert [job["id"] for job in user.json("queue", "--all")] == ["1", "2"]
        user.run(sh="true")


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
    follower = user.start("run", "--", "sh", "-c", f"echo up; {gate('end')}")
    read_until(follower.stdout.fileno(), "up")

    user("admin", "restore", "backups")
    assert b"no longer knows job 4" in follower.communicate()[1]
    assert follower.returncode == 125
    user.touch("end")
    eventually(lambda: states(user) == {"stubborn": "HELD", "strict": "HELD", "steady": "RUNNING"})
    user("signal", "USR1", steady)
    user.await_log(steady, "got", 2)
    # It has been seen since the restore, so a lost node is an ordinary one.
    kill(agent)
    eventually(lambda: states(user)["steady"] == "WAITING_FOR_NODES")
