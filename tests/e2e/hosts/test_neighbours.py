"""What one user's job cannot do to another's on the same node."""

import os
from pathlib import Path

import pytest
from harness import FOREVER, eventually, gate
from machines import own_cgroups, remove_cgroup

HOLD = '/usr/bin/python3 -uc \'import time; held = b"x" * ({} << 20); print("holds"); time.sleep(600)\''
FILL = "i=0; while head -c 1M /dev/zero > {}/$((i += 1)); do sleep 0.02; done"


@pytest.fixture
def small_node(root):
    """Shell code that leaves a node 400 MiB of memory, and no swap."""
    parent = next((each for each in own_cgroups() if (each / "memory.limit_in_bytes").exists()), None)
    if parent is None:
        pytest.skip("this needs cgroups v1; tests/vm has the same for v2")
    cgroup = parent / f"small-node-{os.getpid()}"
    cgroup.mkdir()
    (cgroup / "memory.limit_in_bytes").write_text("400M")
    (cgroup / "memory.swappiness").write_text("0")
    yield f"echo $$ > {cgroup}/cgroup.procs"
    eventually(lambda: remove_cgroup(cgroup))


def test_shared_memory_and_temporary_files_are_the_jobs_own_and_go_with_it(multi_user_cluster):
    lab = multi_user_cluster(1)
    owner, other = lab.member("user1"), lab.member("user2")
    name = f"note-{os.getpid()}"
    write = f"for dir in /dev/shm /tmp $TMPDIR; do echo hush > $dir/{name}; done; echo $TMPDIR; {FOREVER}"
    jobs = [owner.submit(*options, sh=write) for options in [[], ["--no-sync", "-D/"]]]
    for job in jobs:
        owner.await_log(job, "/")
        assert owner("exec", job, "--", "cat", f"/dev/shm/{name}", f"/tmp/{name}").stdout == "hush\nhush\n"
    for user in [other, owner]:
        assert user.run(sh="find /dev/shm /tmp $TMPDIR -type f").stdout == ""
    assert not any(Path(place, name).exists() for place in ["/dev/shm", "/tmp"])
    owner("cancel", *jobs)
    owner("wait", *jobs, status=None)
    # Programs write results to /tmp too, so that is kept in the owner's cache.
    kept = [f"h0/cache/user1/data/tmp-{job}-0/{name}" for job in jobs]
    eventually(
        lambda: sorted(str(path.relative_to(lab.dir)) for path in (lab.dir / "h0").rglob(name)) == kept
    )
    assert f"tmp-{jobs[0]}-0 on h0" in owner.log(jobs[0])[-1]


def test_a_restart_on_the_same_node_finds_what_was_written_to_tmp(multi_user_cluster):
    user = multi_user_cluster(1).member("user1")
    code = "echo loss=$MUSTER_ATTEMPT >> /tmp/state; [ $MUSTER_ATTEMPT = 1 ] && echo $(cat /tmp/state)"
    ran = user.run("--max-restarts", 1, "--metrics-file", "/tmp/state", sh=code)
    assert "[node-0] loss=0 loss=1\n" in ran.stdout
    assert "cannot read" not in ran.stdout


def test_the_replicas_of_a_job_on_one_node_share_their_memory(multi_user_cluster):
    lab = multi_user_cluster(1)
    code = f"touch /dev/shm/$RANK; {gate('/dev/shm/0')}; {gate('/dev/shm/1')}"
    lab.member("user1").run("--replicas", 2, sh=code)
    eventually(lambda: "/shm/" not in Path(f"/proc/{lab.daemons['h0'].pid}/mounts").read_text())


def test_a_job_within_its_memory_is_not_killed_for_one_without_a_limit(small_node, multi_user_cluster):
    lab = multi_user_cluster(1, agents="mem: 400M", on_boot=small_node)
    careful, greedy = lab.member("user1"), lab.member("user2")
    greedy.run(sh=HOLD.format(300).replace("600", "0"))
    job = careful.submit("--mem", "300M", sh=HOLD.format(250))
    careful.await_log(job, "holds")
    said = greedy.run(sh=HOLD.format(200), status=137).stderr
    assert "because its node ran out of memory; reserve enough with --mem" in said
    assert careful.json("show", job)["state"] == "RUNNING"


def test_nor_for_one_that_fills_its_shared_memory(small_node, multi_user_cluster):
    lab = multi_user_cluster(1, agents="mem: 400M", on_boot=small_node)
    careful, greedy = lab.member("user1"), lab.member("user2")
    job = careful.submit("--mem", "300M", sh=f"{gate('/srv/go')}; {HOLD.format(250)}")
    careful("wait", job, "--until", "running")
    assert (
        "in /dev/shm"
        in greedy.run(sh=f"head -c 200M /dev/zero > /dev/shm/big; {FOREVER}", status=None).stderr
    )
    (lab.srv / "go").touch()
    careful.await_log(job, "holds")


@pytest.mark.parametrize("place", ["$MUSTER_CACHE_DIR", "$TMPDIR", "/tmp"])
def test_a_user_who_fills_the_disk_is_named_and_stopped_before_others_fail(multi_user_cluster, place):
    lab = multi_user_cluster(1, on_boot="mount -t tmpfs -o size=200M,mode=755 none $state")
    careful, greedy = lab.member("user1"), lab.member("user2")
    job = careful.submit(sh="until [ -e /srv/go ]; do date > out || exit; echo on; sleep 0.05; done")
    careful.await_log(job, "on")
    filler = greedy.submit(sh=FILL.format(place))
    greedy("wait", filler, status=None)
    stopped = greedy.json("show", filler)
    assert (stopped["reason"], stopped["attempt"]) == ("DISK_FULL", 0)
    assert "user2 wrote" in stopped["message"]
    (lab.srv / "go").touch()
    careful("wait", job)
    careful.run("--wait-for-nodes", sh="true")
    [node] = careful.json("nodes")
    assert (node["state"], node["faults"]) == ("READY", [])


@pytest.mark.parametrize(("held", "stopped"), [(40, "user2"), (130, "user1")])
def test_only_the_largest_writer_is_stopped_even_if_its_file_has_no_name(multi_user_cluster, held, stopped):
    lab = multi_user_cluster(1, on_boot="mount -t tmpfs -o size=200M,mode=755 none $state")
    first, second = lab.member("user1"), lab.member("user2")
    jobs = [first.submit(sh=f"head -c {held}M /dev/zero > $TMPDIR/data; echo on; {gate('/srv/go')}")]
    first.await_log(jobs[0], "on")
    write = f"for i in $(seq {180 - held}); do head -c 1M /dev/zero >&3; sleep 0.02; done"
    jobs.append(second.submit(sh=f"exec 3> $TMPDIR/data; rm $TMPDIR/data; {write}; {gate('/srv/go')}"))
    eventually(lambda: first.json("queue", "--all", "--state", "failed"))
    (lab.srv / "go").touch()
    ended = first.json("wait", *jobs, status=None)
    assert [(job["user"], job["reason"]) for job in ended if job["state"] == "FAILED"] == [
        (stopped, "DISK_FULL")
    ]


@pytest.mark.parametrize("error", ["No space left on device", "Disk quota exceeded"])
def test_a_full_shared_disk_or_quota_blames_no_node(multi_user_cluster, error):
    lab = multi_user_cluster(2, config="drain_after_faults: 1\nmax_drained_percent: 100")
    user = lab.member("user1")
    user.run(
        "--nodelist", "h0", sh=f"echo \"OSError: [Errno 28] {error}: '/nfs/model.pt'\" >&2; exit 1", status=1
    )
    user("run", "--nodelist", "h1", "--", "true")
    assert user.json("show", 1)["failure"]["fault"] == "STORAGE"
    assert [(node["state"], node["faults"]) for node in user.json("nodes")] == [("READY", [])] * 2
