"""Quotas, retention and full disks."""

import contextlib
import os
import shutil
import subprocess

import pytest
from harness import FOREVER, eventually, gate, is_alive, kill
from pulling import Gate, pulled, said

MIB = 1 << 20


def on_disk(directory):
    return sum(path.stat().st_blocks * 512 for path in directory.rglob("*"))


@pytest.mark.parametrize("outage", [False, True])
def test_past_the_quota_the_start_and_the_end_are_kept(user, outage):
    scheduler = user.json("up", "--config", user.write("s.yaml", "log_quota: 2M"))["scheduler"]["pid"]
    job = user.submit(sh=f"{gate('go')}; seq 1500000; touch printed; {gate('end')}")
    user("wait", job, "--until", "running")
    if outage:
        kill(scheduler)
    user.touch("go")
    eventually((user.home / "printed").exists)
    assert on_disk(user.dir / "node-0" / "replicas") < 4 * MIB
    user.touch("end")
    user("up")
    user("wait", job)
    assert on_disk(user.dir / "scheduler" / "logs") < 4 * MIB
    result = user("logs", job, "--raw")
    head, rest = result.stdout.split("\nmuster: ")
    notice, tail = rest.split("\n", 1)
    everything = "".join(f"{number}\n" for number in range(1, 1500001))
    assert "over the log quota" in notice
    assert (everything.startswith(head), everything.endswith(tail), result.stderr) == (True, True, "")
    assert min(len(head), len(tail)) > MIB / 2
    assert user.log(job, "--tail", 1) == ["[node-0] 1500000"]


def test_a_chatty_job_and_a_stuck_reader_disturb_nothing(user):
    cluster = user.json("up", "--nodes", 2, "--config", user.write("s.yaml", "log_quota: 8M"))
    chatty = user.submit(sh="echo first; trap 'echo; echo last; exit' TERM; yes $(seq 30); true")
    user.start("logs", "-f", chatty)
    user("wait", *[user.submit(sh="echo small") for _ in range(100)])
    eventually(
        lambda: any(path.stat().st_size > 12 * MIB for path in user.dir.glob(f"scheduler/logs/{chatty}/*"))
    )
    user("cancel", chatty)
    assert user.json("wait", chatty, status=143)[0]["attempt"] == 0
    lines = user.log(chatty, "--raw")
    assert (lines[0], lines[-1], sum("log quota" in line for line in lines)) == ("first", "last", 1)
    assert on_disk(user.dir / "scheduler" / "logs" / chatty) < 10 * MIB
    assert user.json("up") == cluster
    assert all("no connection" not in path.read_text() for path in user.dir.glob("node-*.log"))


@pytest.mark.parametrize(
    ("limit", "kept"),
    [("keep_jobs: 2", ["1", "3", "4"]), ("keep_logs: 1M", ["1", "4"]), ("keep_jobs_for: 1s", ["1"])],
)
def test_old_jobs_go_but_their_outputs_stay(user, limit, kept):
    user("up", "--config", user.write("s.yaml", f"retention_interval: 100ms\n{limit}"))
    user.submit("--hold", sh="true")
    for _ in range(3):
        job = user.submit(sh="touch $MUSTER_OUTPUT_DIR/model; head -c 700000 /dev/zero")
        eventually(lambda job=job: job not in [each["id"] for each in user.json("queue")])
    eventually(lambda: [job["id"] for job in user.json("queue", "--all")] == kept)
    eventually(lambda: sorted(os.listdir(user.dir / "scheduler" / "logs")) == kept[1:])
    assert len(list(user.dir.glob("files/*/output/model"))) == 3


@pytest.mark.parametrize("limit", ["keep_jobs: 2", "keep_logs: 1M"])
def test_whoever_has_the_most_old_jobs_loses_some(user, limit):
    url = user.json("up", "--config", user.write("s.yaml", f"retention_interval: 100ms\n{limit}"))[
        "scheduler"
    ]["url"]
    other = {"MUSTER_ADDR": url, "MUSTER_TOKEN": user.token("--user", "user2")}
    held = user("submit", "--hold", "--chdir", "/", "--no-sync", "--", "true", env=other).stdout.strip()
    user("cancel", held)
    user.write(f"cluster/scheduler/logs/{held}/0-a-0-0.log", bytes(1000))
    for _ in range(3):
        user.run(sh="head -c 700000 /dev/zero")
    eventually(lambda: [job["id"] for job in user.json("queue", "--all")] == [held, "4"])


def test_a_user_has_a_limit_of_jobs(user):
    user("up", "--config", user.write("s.yaml", "max_jobs_per_user: 1"))
    job = user.submit(sh=FOREVER)
    assert "the limit of 1 unfinished job" in user("submit", "--", "true", status=1).stderr
    user("rm", job)
    user.run(sh="true")


@pytest.fixture
def small_disk(root):
    """Mounts 64 MiB at a path below the test's directory. Ask for it before `user`, to unmount last."""
    with contextlib.ExitStack() as mounts:

        def mount(path):
            path.mkdir(parents=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", path], check=True)
            mounts.callback(subprocess.run, ["umount", "--lazy", path], check=True)

        yield mount


def fill(directory):
    with contextlib.suppress(OSError), (directory / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    return directory / "filler"


def test_a_full_disk_on_the_scheduler_is_cured_by_freeing_space(small_disk, user):
    small_disk(user.dir / "scheduler")
    cluster = user.json("up", "--config", user.write("s.yaml", "disk_reserve: 16M"))
    job = user.submit(sh=f"{gate('go')}; seq 300000; touch printed; {gate('end')}")
    held = user.submit("--hold", sh="true")
    user("wait", job, "--until", "running")
    filler = fill(user.dir / "scheduler")
    user.touch("go")
    eventually((user.home / "printed").exists)
    assert "the scheduler's disk is full" in user("submit", "--", "true", status=1).stderr
    assert "the scheduler's disk is full" in user("logs", job).stderr
    assert "the scheduler's disk is full" in user("nodes").stderr
    user("release", held)
    user("wait", held)
    filler.unlink()
    user.touch("end")
    user("wait", job)
    assert user.log(job, "--raw") == [str(number) for number in range(1, 300001)]
    user.run(sh="true")
    assert user.json("up") == cluster


def test_a_scheduler_that_cannot_write_says_so_and_loses_nothing(small_disk, user):
    small_disk(user.dir / "scheduler")
    scheduler = user.json("up", "--config", user.write("s.yaml", "disk_reserve: 16M"))["scheduler"]["pid"]
    job = user.submit("--hold", sh="true")
    kill(scheduler)
    (user.dir / "scheduler" / "ballast").unlink()
    filler = fill(user.dir / "scheduler")
    assert "No space left" in user("up", status=1).stderr
    filler.unlink()
    user("up")
    user("release", job)
    user("wait", job)


def test_a_full_disk_on_a_node_is_cured_by_freeing_space(small_disk, user):
    small_disk(user.dir / "node-0")
    user("up", "--nodes", 2, "--cpus", 4)
    jobs = [user.submit(sh=f"{gate('go')}; touch printing.{lines}; seq {lines}") for lines in (300000, 3)]
    user("wait", *jobs, "--until", "running")
    filler = fill(user.dir / "node-0")
    user.touch("go")
    eventually(lambda: len(list(user.home.glob("printing.*"))) == 2)
    assert user.run(sh="echo $MUSTER_NODE").stdout == "[node-0] node-1\n"
    assert "its disk is full" in user.json("nodes")[0]["reason"]
    both = user.submit("--nodes", 2, sh="true")
    assert user.json("show", both)["reason"] == "WAITING_FOR_NODES"
    filler.unlink()
    assert [job["attempt"] for job in user.json("wait", *jobs, both)] == [0, 0, 0]
    for job, lines in zip(jobs, (300000, 3), strict=True):
        assert user.log(job, "--raw") == [str(number) for number in range(1, lines + 1)]


def test_what_a_briefly_full_scheduler_could_not_take_is_sent_when_it_has_room(small_disk, user):
    small_disk(user.dir / "scheduler")
    user.up_unshared("--cpus", 4, "--config", user.write("s.yaml", "disk_reserve: 8M"))
    go, written = Gate(user), user.outside("written")
    ending = user.submit(sh=f"{go}; echo result > model.pt; touch {written}")
    running = user.submit(sh=f"{go}; echo step > model.pt; {FOREVER}")
    user("wait", ending, running, "--until", "running")
    filler = user.dir / "scheduler" / "filler"
    room = os.statvfs(filler.parent)
    filler.write_bytes(bytes(room.f_bavail * room.f_frsize - 6 * MIB))
    go.open()
    eventually(written.exists)
    eventually(
        lambda: (
            user.json("show", running)["files"]["blocked_by"]
            or user.json("show", running)["files"]["saved_at"]
        )
    )
    filler.unlink()
    assert user.json("wait", ending)[0]["files"]["on_nodes"] == []
    eventually(lambda: [file["node"] for file in user.json("pull", running, "--list")] == [None])
    kill(user.json("up")["agents"][0]["pid"])
    assert [pulled(user, job)["model.pt"] for job in (ending, running)] == [b"result\n", b"step\n"]


@pytest.mark.parametrize("place", ["$MUSTER_OUTPUT_DIR", "$TMPDIR"])
def test_a_job_that_fills_its_node_ends_and_frees_it(small_disk, user, place):
    small_disk(user.dir / "node-0")
    user.up_unshared()
    go, filler = user.outside("go"), user.dir / "node-0" / "filler"
    job = user.submit(
        sh=f"echo ready; {gate(go)}; head -c 100M /dev/zero > {place}/large; seq 100000; exit 9"
    )
    user.await_log(job, "ready")
    # A job that had written most of it would be stopped, unless it was quick to end.
    filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - (16 << 20)))
    go.touch()
    user("wait", job, status=9)
    ran = user("logs", job)
    assert "No space left" in ran.stdout
    assert said(ran)[-100000:] == [str(number) for number in range(1, 100001)]
    eventually(lambda: shutil.disk_usage(filler.parent).free > 12 << 20)
    filler.unlink()
    assert said(user.run(sh="echo next")) == ["next"]


@pytest.fixture
def frozen_disk(root, tmp_path):
    """A file system that can be frozen, so that writers hang as on a dead file server."""
    image, path = tmp_path / "disk.img", tmp_path / "disk"
    path.mkdir()
    subprocess.run(["truncate", "-s", "32M", image], check=True)
    subprocess.run(["mkfs.ext4", "-q", image], check=True)
    if subprocess.run(["mount", "-o", "loop", image, path]).returncode != 0:
        pytest.skip("there are no loop devices")

    @contextlib.contextmanager
    def freeze():
        subprocess.run(["fsfreeze", "--freeze", path], check=True)
        try:
            yield
        finally:
            subprocess.run(["fsfreeze", "--unfreeze", path], check=True)

    yield path, freeze
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_hung_shared_disk_stops_no_cancel_time_limit_or_other_job(frozen_disk, user):
    disk, freeze = frozen_disk
    user("up", "--cpus", 8, "--config", user.write("s.yaml", f"files_dir: {disk}/files"))
    chatter = "echo $$; while :; do echo x; sleep 0.05; done"
    limited = user.submit("--time", "6s", "--grace", 1, "-o", disk / "limited", sh=chatter)
    cancelled = user.submit("--grace", 1, "-o", disk / "cancelled", sh=chatter)
    patient = user.submit(
        "-o", disk / "patient", sh=f"echo one; {gate('go')}; echo two; touch said; {gate('end')}"
    )
    pids = [int(eventually(lambda job=job: user.log(job, "--raw"))[0]) for job in (limited, cancelled)]
    user.await_log(patient, "one")
    with freeze():
        user.touch("go")
        user.await_log(patient, "two")
        user("cancel", cancelled)
        assert [job["reason"] for job in user.json("wait", limited, cancelled, status=None)] == [
            "TIME_LIMIT",
            "CANCELLED",
        ]
        assert not any(map(is_alive, pids))
        assert "the --output file may lack its end" in user.log(cancelled)[-1]
        assert said(
            user.run(
                "--store-files",
                "-o",
                disk / "late",
                "--time",
                "1s",
                "--grace",
                0,
                sh=f"echo other; {FOREVER}",
                status=143,
            )
        ) == ["other"]
    user.touch("end")
    user("wait", patient)
    assert (disk / "patient").read_text() == "one\ntwo\n"


def test_an_output_file_on_a_full_disk_catches_up(small_disk, user):
    small_disk(user.home / "shared")
    user("up")
    job = user.submit("-o", "shared/out", sh=f"{gate('go')}; seq 20000; {gate('end')}")
    user("wait", job, "--until", "running")
    filler = fill(user.home / "shared")
    user.touch("go")
    user.await_log(job, "20000")
    filler.unlink()
    user.touch("end")
    user("wait", job)
    assert user.read("shared/out").split() == [str(number) for number in range(1, 20001)]


@pytest.mark.parametrize("command", [["exec", "1", "--"], ["srun", "--jobid", "1"]], ids=["exec", "srun"])
def test_a_late_reader_of_a_step_gets_every_byte_whatever_the_log_quota(user, command):
    user("up", "--config", user.write("s.yaml", "log_quota: 2M"))
    user("alloc", "--time", "10m") if command[0] == "exec" else user.sbatch(sh=FOREVER)
    user("wait", 1, "--until", "running")
    program = "muster" if command[0] == "exec" else f"slurm/{command.pop(0)}"
    step = user.start(*command, "seq", 2_000_000, program=program)
    eventually(lambda: any(path.stat().st_size > MIB / 2 for path in user.dir.glob("scheduler/logs/1/*.log")))
    user.run(sh="true")
    output, errors = step.communicate()
    assert (step.returncode, errors) == (0, b"")
    assert output == "".join(f"{number}\n" for number in range(1, 2_000_001)).encode()
    assert on_disk(user.dir / "scheduler" / "logs") < 4 * MIB


@pytest.mark.parametrize("limit", ["quota", pytest.param("disk", marks=pytest.mark.slow)])
def test_what_a_finished_job_left_on_its_node_is_fetched_when_there_is_room(small_disk, user, limit):
    small_disk(user.dir / "scheduler")
    config = "disk_reserve: 8M\nretention_interval: 100ms\n" + ("blob_quota: 8M" if limit == "quota" else "")
    agent = user.up_unshared("--config", user.write("s.yaml", config))["agents"][0]["pid"]
    user.run(sh="head -c 5M /dev/urandom > other.pt")
    go = Gate(user)
    job = user.submit(sh=f"{go}; head -c 5M /dev/urandom > model.pt; echo 1 > score")
    user("wait", job, "--until", "running")
    filler = user.dir / "scheduler" / "filler"
    room = os.statvfs(filler.parent)
    filler.write_bytes(bytes(room.f_bavail * room.f_frsize - MIB // 2 if limit == "disk" else 0))
    go.open()
    assert "only on node-0" in str(user.json("wait", job)[0]["files"]["warnings"])
    results = pulled(user, job)
    filler.unlink() if limit == "disk" else user("rm", 1)
    eventually(lambda: "since fetched" in user.json("show", job)["files"]["warnings"][-1])
    kill(agent)
    assert pulled(user, job) == results
