"""Holding and requeueing jobs, draining and removing nodes, and requests that are sent twice."""

import socket
import threading
from pathlib import Path

from harness import FOREVER, eventually, gate, kill


def test_hold_release_and_requeue(muster):
    job = muster.submit("--hold", sh=f"trap 'exit 0' TERM; echo attempt $MUSTER_ATTEMPT; {gate('end')}")
    assert muster.json("show", job)["reason"] == "HELD"
    muster("release", "--all")
    muster.await_log(job, "attempt 0")
    assert "requeue --hold" in muster("hold", job, status=1).stderr
    muster("requeue", "--hold", job)
    eventually(lambda: muster.json("show", job)["reason"] == "HELD")
    assert all(node["jobs"] == [] for node in muster.json("nodes"))
    muster.touch("end")
    muster("release", job)
    muster("wait", job)
    muster("requeue", job)
    muster("wait", job)
    assert [attempt["reason"] for attempt in muster.json("show", job)["attempts"]] == ["REQUEUED", None, None]
    assert muster.log(job, "--attempt", 0)[0] == "[node-0] attempt 0"


def test_draining_lets_jobs_end_and_evicting_moves_them_for_free(muster):
    job = muster.submit("--nodes", 2, sh=f"echo on $MUSTER_NODE; {FOREVER}")
    muster.await_log(job, "on node", 2)
    assert "node-1 is draining" in muster("node", "drain", "node-1", "--reason", "fan").stderr
    assert "on node-1" not in muster.run("--nodes", 3, sh="echo on $MUSTER_NODE").stdout
    assert "still holds job 1" in muster("node", "remove", "node-1", status=1).stderr
    muster("node", "drain", "node-1", "--evict")
    muster.await_log(job, "on node-2")
    assert [replica["node"] for replica in muster.json("show", job)["replicas"]] == ["node-0", "node-2"]
    assert [muster.json("nodes")[1][key] for key in ("state", "reason")] == ["DRAINED", "fan"]
    assert "no node 'node-9'" in muster("node", "resume", "node-9", "node-1", status=1).stderr
    muster.run("--nodes", 4, sh="true")


def test_a_removed_node_is_shut_out_and_its_name_is_free(user, join):
    url = user.json("up")["scheduler"]["url"]
    first = join("extra", url)
    user("node", "remove", "extra")
    assert join("extra", url, state_dir=user.home / "reinstalled", cpus=77).word == "ready"
    assert first.process.poll() is None
    assert [node["cpus"] for node in user.json("nodes") if node["name"] == "extra"] == [77]


def test_a_request_key_makes_one_job_even_across_a_crash(user):
    scheduler = user.json("up")["scheduler"]["pid"]
    assert user.submit("--request-key", "a", sh="echo ran >> runs") == "1"
    kill(scheduler)
    user("up")
    user.run("--request-key", "a", sh="echo ran >> runs")
    assert "a different request" in user("submit", "--request-key", "a", "--", "true", status=1).stderr
    assert (user.home / "runs").read_text() == "ran\n"


def test_a_command_whose_answer_is_lost_has_one_effect(muster, monkeypatch):
    """A relay passes each request on, and swallows the first answer to the submission."""
    (muster.home / "relay").mkdir()
    monkeypatch.chdir(muster.home)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("relay/scheduler.sock")
    listener.listen()

    def relay():
        for swallow in (True, False):
            with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as scheduler:
                scheduler.connect("cluster/scheduler.sock")
                while request := client.recv(1 << 20):
                    scheduler.sendall(request)
                    answer = scheduler.recv(1 << 20)
                    if swallow and b"/SubmitJob" in request:
                        break
                    client.sendall(answer)

    with listener:
        threading.Thread(target=relay, daemon=True).start()
        result = muster("submit", "--", "true", env={"MUSTER_DIR": str(muster.home / "relay")})
    assert "lost the scheduler" in result.stderr
    assert [job["id"] for job in muster.json("queue", "--all")] == [result.stdout.strip()]


def test_doctor_finds_a_wrong_clock(user, join):
    url = user.json("up")["scheduler"]["url"]
    fast = {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))),
        "FAKETIME": "+10m",
        "DONT_FAKE_MONOTONIC": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    assert join("fast", url.removeprefix("https://"), env=fast).word == "ready"
    clocks = [each for each in user.json("doctor", status=None) if each["check"] == "clock"]
    assert [(each["nodes"], each["message"].split(" the ")[0]) for each in clocks] == [
        (["fast"], "its clock is 10m ahead of")
    ]
