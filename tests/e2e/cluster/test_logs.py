import json
import os
import pty
import re
import shutil

from harness import FOREVER, PYTHON, eventually, gate, kill, read_until


def test_python_output_arrives_unflushed_and_survives_a_kill(muster):
    code = f"""import os
print("first")
os.system("{gate("go")}")
print("last words", end="")
os.kill(os.getpid(), 9)"""
    child = muster.start("run", "--", PYTHON, "-c", code)
    read_until(child.stdout.fileno(), "[node-0] first\n")
    muster.touch("go")
    stdout, stderr = child.communicate()
    assert (child.returncode, stdout) == (137, b"[node-0] last words\n")
    assert b"killed by SIGKILL" in stderr


BARS = f"""
import os
for step in range(1, 10001):
    for byte in f"\\r█ {{step}}/10000".encode().partition(b"\\x96"):
        os.write(2, byte)
os.system("{gate("go")}")
os.write(1, b"\\nbad \\xff byte \\x1b[2J\\n")
"""


def test_progress_bars_are_live_on_a_terminal_and_one_line_in_the_log(muster):
    job = muster("submit", "--nodes", 2, "--", PYTHON, "-c", BARS).stdout.strip()
    ours, theirs = pty.openpty()
    follower = muster.start("logs", "-f", job, stdout=theirs, env={"NO_COLOR": "1"})
    stream = ""
    while not all(f"[node-{rank}] █ 10000/10000" in stream for rank in (0, 1)):
        stream += read_until(ours, "\n")
    screen = []
    for up, line in re.findall(r"\r\x1b\[(\d+)A\x1b\[J|\x1b\[\?7l(.*?)\x1b\[\?7h", stream):
        screen = screen[: -int(up)] if up else [*screen, line]
    assert screen == ["[node-0] █ 10000/10000", "[node-1] █ 10000/10000"]
    muster.touch("go")
    eventually(lambda: follower.poll() is not None)
    os.close(ours)
    os.close(theirs)
    lines = ["█ 10000/10000", "bad \ufffd byte "]
    assert sorted(muster.log(job)) == sorted(f"[node-{rank}] {line}" for rank in (0, 1) for line in lines)
    raw = muster("logs", job, "--raw", "--rank", 0, text=False).stdout
    assert (
        raw
        == "".join(f"\r█ {step}/10000" for step in range(1, 10001)).encode() + b"\nbad \xff byte \x1b[2J\n"
    )


def test_every_line_outlives_a_cancel_and_the_node(user):
    agent = user.json("up")["agents"][0]["pid"]
    script = f"""
        trap 'printf last; exit' TERM; seq 100000
        [ $MUSTER_ATTEMPT = 0 ] && exit 1
        echo up; {FOREVER} & wait"""
    job = user.submit("--max-restarts", 1, sh=script)
    user.await_log(job, "up")
    user("cancel", job)
    user("wait", job, status=143)
    kill(agent)
    shutil.rmtree(user.dir / "node-0", ignore_errors=True)
    numbers = [f"[node-0] {number}" for number in range(1, 100001)]
    assert user.log(job) == [*numbers, "[node-0] up", "[node-0] last"]
    assert user.log(job, "--attempt", 0) == numbers


def test_a_large_log_arrives_whole_and_the_spool_is_then_deleted(muster):
    data = os.urandom(40 << 20)
    muster.write("data", data)
    muster("wait", muster.submit(sh="cat data"))
    assert muster("logs", 1, "--raw", text=False).stdout == data
    eventually(lambda: not any((muster.dir / "node-0" / "replicas").iterdir()))


def test_selecting_lines(muster):
    muster.write(
        "job.yaml",
        "command: seq 5 | sed s/^/r$RANK-/\nroles: [{name: chief}, {name: worker, replicas: 2, procs: 2}]",
    )
    muster("run", "job.yaml")
    assert len(muster.log(1)) == 25
    assert muster.log(1, "--rank", 4, "--tail", 2) == ["[worker-1:1] r4-4", "[worker-1:1] r4-5"]
    assert muster.log(1, "--replica", "chief-0", "--grep", "[24]$") == ["[chief-0] r0-2", "[chief-0] r0-4"]
    assert len(muster.log(1, "--replica", "worker", "-n", 1)) == 4
    time, line = muster.log(1, "--rank", 0, "--timestamps")[0].split(" ", 1)
    assert line == "[chief-0] r0-1"
    assert muster.json("logs", 1, "--rank", 0)[0] == {
        "time": time,
        "attempt": 0,
        "job": None,
        "replica": "chief-0",
        "rank": 0,
        "text": "r0-1",
    }
    assert json.loads(muster.log(1, "-f", "--json", "--rank", 1)[-1])["text"] == "r1-5"
    assert len(muster.log(1, "--since", "1h")) == 25
    assert len(muster.log(1, "--since", time, "--rank", 0)) == 5
    assert muster.log(1, "--since", muster.json("show", 1)["ended_at"]) == []
    assert "its ranks are 0 to 4" in muster("logs", 1, "--rank", 5, status=2).stderr
    assert "worker-0 to worker-1" in muster("logs", 1, "--replica", "worker-2", status=2).stderr
    assert "has no attempt 1" in muster("logs", 1, "--attempt", 1, status=1).stderr


def test_following_waits_for_the_start_and_goes_through_restarts(muster):
    muster.submit("--nodes", 4, "--cpus", 8, sh=gate("go"))
    job = muster.submit("--max-restarts", 2, sh="printf 'try %s' $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 2 ]")
    follower = muster.start("logs", "-f", job)
    read_until(follower.stderr.fileno(), "first in line")
    muster.touch("go")
    assert follower.communicate()[0].decode().splitlines() == [f"[node-0] try {n}" for n in range(3)]


def test_output_files_are_appended_to(muster):
    muster.write("all.log", "earlier\n")
    muster.run("--nodes", 2, "-o", "all.log", sh="printf 'a\\nb'")
    lines = (muster.home / "all.log").read_text().splitlines()
    assert [lines[0], *sorted(lines[1:])] == [
        "earlier",
        "[node-0] a",
        "[node-0] b",
        "[node-1] a",
        "[node-1] b",
    ]
    muster.run("--procs", 2, "-J", "x", "-o", "out/%x-%j-%t.log", sh="printf $RANK")
    assert {path.name: path.read_text() for path in (muster.home / "out").iterdir()} == {
        "x-2-0.log": "0",
        "x-2-1.log": "1",
    }
    assert "could not start" in muster.run("-o", "all.log/x", sh="true", status=126).stderr
    full = muster.run("-o", "/dev/full", sh="echo kept").stdout
    assert "kept" in full
    assert "No space left" in full


def test_raw_output_of_several_processes_keeps_each_line_whole(muster):
    script = f"printf rank$MUSTER_RANK; {gate('go')}; echo ' ends'"
    job = muster.submit("--procs", 2, sh=script)
    eventually(lambda: muster("logs", job, "--raw").stdout.count("rank") == 2)
    muster.write("go", "")
    muster("wait", job)
    assert sorted(muster.log(job, "--raw")) == ["rank0 ends", "rank1 ends"]
