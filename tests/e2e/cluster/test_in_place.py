"""A restart keeps containers, environments and workspaces, and still starts from just what was saved."""

import subprocess

import pytest
from harness import FOREVER, eventually
from images import make_image
from testbed import processes_of

FAIL_ONCE = "[ $MUSTER_ATTEMPT = 0 ] && exit 1; true"


def restarts_in_place(user, job):
    return [replica["in_place"] for replica in user.json("show", job)["replicas"]]


def finish(user, *options, sh):
    job = user.submit("--max-restarts", 2, *options, sh=sh)
    user("wait", job)
    return job


def test_the_setup_runs_once_and_the_attempts_share_a_container(unshared, root):
    setup = "echo ran >> setups; echo made > /dev/shm/data; echo made > $TMPDIR/data"
    script = f"""
        cat setups /dev/shm/data $TMPDIR/data /marks 2>/dev/null; ls /dev/shm $TMPDIR | grep -c lock
        echo mark >> /marks; touch /dev/shm/lock $TMPDIR/lock; {FAIL_ONCE}"""
    job = finish(unshared, "--image", make_image(unshared.outside("image.tar")), "--setup", setup, sh=script)
    *output, note = unshared.log(job, "--raw")
    assert output == ["ran", "made", "made", "mark", "0"]
    assert "such as '/marks', are not among its results" in note
    assert restarts_in_place(unshared, job) == [True]


def test_files_are_as_they_would_be_on_a_new_node(unshared):
    for name in ["changed", "removed", "kept", "dir/inner", "replaced"]:
        unshared.write(name, "from the snapshot\n")
    script = """
        if [ $MUSTER_ATTEMPT = 0 ]; then
            echo by $RANK > own-$RANK; echo state > $MUSTER_CHECKPOINT_DIR/state-$RANK
            if [ $RANK = 0 ]; then
                echo saved > changed; rm -r removed dir replaced; mkdir replaced out; echo in > replaced/file
                echo model > out/model; touch -d 2020-01-01 out/model out; chmod 640 out/model
            fi
            muster checkpoint; echo half > junk.tmp; mkdir -p cache.tmp; touch cache.tmp/part
            touch /dev/shm/lock $TMPDIR/lock
            until [ -e $READY ]; do sleep 0.05; done; exit 1
        fi
        find . $MUSTER_CHECKPOINT_DIR /dev/shm $TMPDIR -mindepth 1 -printf '%P %y %m\\n' | sort
        cat changed kept own-* out/model replaced/file; stat -c %y out/model out"""
    logs = []
    # A setup that names the attempt is run for each.
    for setup, in_place in [("true", True), ("echo $MUSTER_ATTEMPT", False)]:
        ready = unshared.outside(f"ready-{in_place}")
        options = [
            "-N",
            2,
            "--max-restarts",
            1,
            "--scratch",
            "*.tmp",
            "--setup",
            setup,
            "-e",
            f"READY={ready}",
        ]
        job = unshared.submit(
            *options, sh=script.replace("muster checkpoint;", "muster checkpoint; echo saved;")
        )
        unshared.await_log(job, "saved", 2)
        ready.touch()
        unshared("wait", job)
        assert restarts_in_place(unshared, job) == [in_place] * 2
        logs.append([line for line in unshared.log(job, "--raw", "--rank", 1) if "muster:" not in line])
    assert logs[0] == logs[1]
    assert {"own-0 f 644", "out/model f 640", "state-0 f 644"} <= set(logs[0])
    assert not any(".tmp" in line or "lock" in line or "removed" in line for line in logs[0])


def test_a_saved_file_is_not_fetched_again_and_one_that_was_cut_short_is_gone(unshared):
    script = """
        if [ $MUSTER_ATTEMPT = 0 ]; then
            head -c 3M /dev/urandom > whole; echo one > state; muster checkpoint; stat -c %i whole > $INODE
            exec 3> state; echo torn >&3; kill -9 $$
        fi
        [ $(stat -c %i whole) = $(cat $INODE) ] && echo same; cat state"""
    job = finish(unshared, "-e", f"INODE={unshared.outside('inode')}", sh=script)
    assert [line for line in unshared.log(job, "--raw") if "muster:" not in line] == ["same", "one"]


@pytest.mark.parametrize(
    ("setup", "harm", "reason"),
    [
        ("echo made > tool", "rm tool", "the last attempt has changed 'tool'"),
        (
            "echo made > $MUSTER_OUTPUT_DIR/note",
            "true",
            "its setup writes to the checkpoint or output directory",
        ),
    ],
)
def test_what_cannot_be_undone_is_made_anew(unshared, setup, harm, reason):
    script = f"echo $MUSTER_ATTEMPT >> tries; [ $MUSTER_ATTEMPT = 0 ] && {harm} && exit 1; cat tries"
    job = finish(unshared, "--setup", setup, sh=script)
    assert restarts_in_place(unshared, job) == [False]
    *notes, first, second = unshared.log(job, "--raw")
    assert (first, second) == ("0", "1")
    assert any(reason in note for note in notes)


def test_a_second_restart_is_in_place_too_and_nothing_stays_after_the_last(unshared):
    job = unshared.submit("-N", 2, "--max-restarts", 2, sh="echo try $MUSTER_ATTEMPT; sleep 0.2; exit 3")
    unshared("wait", job, status=3)
    assert restarts_in_place(unshared, job) == [True, True]
    for attempt in range(3):
        assert f"[node-0] try {attempt}" in unshared.log(job, "--attempt", attempt)
    eventually(lambda: not any(b"replicas" in args for args in processes_of(unshared.dir).values()))
    eventually(lambda: not list(unshared.dir.glob("*/replicas/*")))


def test_a_replica_that_has_taken_a_directory_over_outlives_its_agent(unshared_testbed):
    bed = unshared_testbed(1)
    user, go = bed.user, bed.user.outside("go")
    script = f"{FAIL_ONCE}; echo up; until [ -e {go} ]; do sleep 0.05; done; echo done > result"
    job = user.submit("--max-restarts", 1, sh=script)
    user.await_log(job, "up")
    bed.kill("h0")
    bed.start("h0")
    go.touch()
    user("wait", job)
    user("pull", job, "pulled")
    assert (user.read("pulled/result"), user.json("show", job)["attempt"]) == ("done\n", 1)


def test_the_survivors_of_a_lost_node_stay_in_place_and_pass_their_files_on(unshared_testbed):
    bed = unshared_testbed(3)
    user = bed.user
    script = (
        f"cat state-*; echo state $RANK > state-$RANK; muster checkpoint; echo up $MUSTER_ATTEMPT; {FOREVER}"
    )
    job = user.submit("-N", 2, sh=script)
    user.await_log(job, "up 0", 2)
    bed.cut("h1")
    user.await_log(job, "up 1", 2)
    assert restarts_in_place(user, job) == [True, False]
    assert sum("] state " in line for line in user.log(job)) == 4


def test_a_restart_does_not_wait_for_the_last_log_and_a_follower_gets_all_of_it(unshared_testbed):
    bed = unshared_testbed(1)
    user = bed.user
    # 6 MB of output then take 6 s, and other messages still get through in between.
    shape = ["tc", "-n", bed.namespace("h0"), "qdisc", "add", "dev", "eth0"]
    subprocess.run(
        [*shape, "root", "handle", "1:", "tbf", "rate", "8mbit", "burst", "32kb", "latency", "20ms"],
        check=True,
    )
    script = "[ $MUSTER_ATTEMPT = 0 ] && seq 900000 && exit 1; echo again"
    job = user.submit("--max-restarts", 1, sh=script)
    lines = user("logs", "--follow", "--raw", job).stdout.splitlines()
    assert lines == [*map(str, range(1, 900001)), "again"]
    shown = user.json("show", job)
    assert [attempt["logs_incomplete"] for attempt in shown["attempts"]] == [False, False]
    events = [event["message"] for event in shown["events"]]
    assert events.index("attempt 1 placed on h0") < events.index("the rest of attempt 0's log has arrived")


@pytest.mark.parametrize("more", ["", "; : $MUSTER_ATTEMPT"])
def test_a_server_of_the_setup_goes_on_writing_its_log(unshared, more):
    go = unshared.outside("go")
    setup = (
        f"(echo early; until [ -e {go} ]; do sleep 0.05; done; echo late; sleep 600) > log 2>&1 & true{more}"
    )
    script = f"""
        until [ -s log ]; do sleep 0.05; done; touch log; muster checkpoint; {FAIL_ONCE}
        touch {go}; until grep -q late log; do sleep 0.05; done"""
    unshared("pull", finish(unshared, "--setup", setup, sh=script), "pulled")
    assert unshared.read("pulled/log") == "early\nlate\n"
