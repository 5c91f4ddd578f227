"""Checkpoints and outputs where no path is shared."""

import os
import signal
import subprocess

import pytest
from harness import FOREVER, PYTHON, eventually, gate, kill
from pulling import pulled, said
from testbed import processes_of


@pytest.mark.parametrize("ending", ["exit 0", "exit 3", "kill -9 $$", "cancel", "kill the stager"])
def test_outputs_are_saved_however_the_attempt_ends(unshared_cluster, ending):
    user = unshared_cluster()
    write = """cd $MUSTER_OUTPUT_DIR; mkdir sub; echo $RANK > sub/$RANK
        echo same > same; echo $RANK > clash; echo written"""
    code = {"cancel": FOREVER, "kill the stager": 'pkill -9 -f -- "--stage $MUSTER_REPLICA_DI"R; true'}.get(
        ending, ending
    )
    job = user.submit("--nodes", 2, sh=f"{write}; {gate(user.dir.parent / 'go')}; {code}")
    user.await_log(job, "written", 2)
    assert "when an attempt ends" in user("pull", job, status=1).stderr
    (user.dir.parent / "go").touch()
    if ending == "cancel":
        user("cancel", job)
    user("wait", job, status={"exit 3": 3, "kill -9 $$": 137, "cancel": 143}.get(ending, 0))
    expected = {"sub/0": b"0\n", "sub/1": b"1\n", "same": b"same\n", "clash": b"0\n", "clash.node-1": b"1\n"}
    assert pulled(user, job) == expected


def test_a_checkpoint_is_published_by_a_rename_or_on_request_and_comes_back(unshared_cluster):
    user = unshared_cluster()
    code = """cd $MUSTER_CHECKPOINT_DIR
        echo attempt $MUSTER_ATTEMPT has $(cat latest shard-* step/* torn 2>/dev/null)
        echo $MUSTER_ATTEMPT >> $MUSTER_OUTPUT_DIR/history-$RANK
        [ $MUSTER_ATTEMPT = 2 ] && exit
        if [ $RANK = 0 ]; then echo latest$MUSTER_ATTEMPT > new; mv new latest; fi
        echo shard$RANK$MUSTER_ATTEMPT > shard-$RANK; muster checkpoint
        mkdir -p step; echo step$RANK > step/.$RANK; mv step/.$RANK step/$RANK
        echo > new; mv new done-$RANK
        echo half > torn; echo saved $MUSTER_ATTEMPT; sleep 600"""
    job = user.submit("--nodes", 2, sh=code)
    for attempt in [0, 1]:
        user.await_log(job, f"saved {attempt}", 2)
        eventually(lambda: {"step/0", "step/1"} <= pulled(user, job, "--checkpoint").keys())
        user("requeue", job)
    user("wait", job)
    assert said(user("logs", job)) == ["attempt 2 has latest1 shard01 shard11 step0 step1"] * 2
    assert pulled(user, job)["history-1"] == b"0\n1\n2\n"
    resumed = user.run("--resume-from", job, sh="cat $MUSTER_CHECKPOINT_DIR/latest")
    assert resumed.stdout == "[node-0] latest1\n"
    empty = user.submit("--hold", sh="true")
    assert (
        "has published no checkpoint" in user("submit", "--resume-from", empty, "--", "true", status=2).stderr
    )
    assert "only inside a job" in user("checkpoint", status=2).stderr


def test_an_old_checkpoint_goes_only_with_the_coming_of_a_new_one(unshared_cluster):
    user = unshared_cluster()
    go = user.dir.parent / "go"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; echo 1 > one; muster checkpoint; rm one
        muster checkpoint; echo gone; {gate(go)}"""
    job = user.submit(
        sh=f"{code}; rm -r $PWD; mkdir $PWD; cd $PWD; mkdir new; echo 2 > new/a; mv new two; {FOREVER}"
    )
    user.await_log(job, "gone")
    assert pulled(user, job, "--checkpoint") == {"one": b"1\n"}
    go.touch()
    eventually(lambda: pulled(user, job, "--checkpoint") == {"two/a": b"2\n"})


def test_on_a_shared_path_pull_copies_and_a_resumed_job_does_not_go_back(muster):
    first = muster.submit(
        sh="echo one > $MUSTER_CHECKPOINT_DIR/c; muster checkpoint; echo out > $MUSTER_OUTPUT_DIR/o"
    )
    muster("wait", first)
    assert muster.json("pull", first) == {"dir": f"{muster.home}/output-1", "files": 1, "bytes": 4}
    code = "cd $MUSTER_CHECKPOINT_DIR; cat c; echo two > c; exit $((1 - MUSTER_ATTEMPT))"
    assert (
        muster.run("--resume-from", first, "--max-restarts", 1, sh=code).stdout
        == "[node-0] one\n[node-0] two\n"
    )
    assert pulled(muster, first, "--checkpoint") == {"c": b"one\n"}


def test_an_interrupted_pull_leaves_no_part_of_a_file(muster):
    muster("run", "--", "sh", "-c", "yes | head -c 8M > $MUSTER_OUTPUT_DIR/model")
    older = muster.write("got/model", "older")
    os.utime(older, (0, 0))
    muster.prefix = [
        "strace",
        "-o",
        "/dev/null",
        "-e",
        "trace=pwrite64",
        "-e",
        "inject=pwrite64:signal=KILL:when=3",
    ]
    muster("pull", 1, "got", status=-signal.SIGKILL)
    muster.prefix = []
    assert list(older.parent.iterdir()) == [older]
    assert older.read_text() == "older"
    muster("pull", 1, "got")
    assert older.read_bytes() == b"y\n" * (4 << 20)


def test_what_is_over_the_quota_stays_on_its_node_until_the_job_is_removed(unshared_cluster):
    user = unshared_cluster("blob_quota: 4M")
    code = """cd $MUSTER_CHECKPOINT_DIR; echo good > c; muster checkpoint
        head -c 5M /dev/urandom > c; muster checkpoint; echo refused $?
        cd $MUSTER_OUTPUT_DIR; head -c 5M /dev/urandom > model; md5sum model > sum; exit 1"""
    log = user.run(sh=code, status=1).stdout
    assert "do not fit in the quota of 4.0 MiB" in log
    assert "refused 1" in log
    assert "files stay on node-0, where `muster pull` finds them" in log
    assert len(pulled(user, 1, "--checkpoint")["c"]) == 5 << 20
    kept = user.dir / "node-0" / "kept"
    assert user.json("show", 1)["replicas"][0]["kept_dir"].startswith(str(kept))
    user("pull", 1, "all")
    subprocess.run(["md5sum", "--check", "sum"], cwd=user.home / "all", check=True)
    kill(user.json("up")["agents"][0]["pid"])
    assert "kept on node-0, which does not answer" in user("pull", 1, "some", status=1).stderr
    assert os.listdir(user.home / "some") == ["sum"]
    user("rm", 1)
    user("up")
    eventually(lambda: os.listdir(kept) == [])


def test_outputs_wait_out_the_scheduler_and_keep_their_job_from_expiring(unshared_cluster):
    user = unshared_cluster("keep_jobs: 1\nretention_interval: 100ms")
    go = user.dir.parent / "go"
    job = user.submit(sh=f"echo running; {gate(go)}; echo late > $MUSTER_OUTPUT_DIR/o; rm {go}")
    user.await_log(job, "running")
    kill(user.json("up")["scheduler"]["pid"])
    go.touch()
    eventually(lambda: not go.exists())
    user("up")
    user("wait", job)
    for _ in range(2):
        user.run(sh="true")
    eventually(lambda: [listed["id"] for listed in user.json("queue", "--all")] == [job, "3"])
    assert pulled(user, job) == {"o": b"late\n"}


def test_replicas_that_each_replace_the_whole_checkpoint_keep_each_others_shards(unshared_cluster):
    user = unshared_cluster()
    turn = user.dir.parent / "turn"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; [ $RANK = 0 ] || {gate(f"{turn}$MUSTER_ATTEMPT")}
        rm -rf ckpt; mkdir -p ckpt/$RANK; echo $MUSTER_ATTEMPT | tee ckpt/$RANK/$MUSTER_ATTEMPT > ckpt/s$RANK
        muster checkpoint; touch {turn}$MUSTER_ATTEMPT; exit $((RANK > MUSTER_ATTEMPT))"""
    user.run("--nodes", 2, "--max-restarts", 1, sh=code)
    assert pulled(user, 1, "--checkpoint") == {f"ckpt/{name}": b"1\n" for name in ["0/1", "1/1", "s0", "s1"]}


def test_one_replica_can_delete_an_old_step_for_all(unshared_cluster):
    user = unshared_cluster()
    saved = user.dir.parent / "saved"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; mkdir 1 2; echo > 1/$RANK; echo > 2/$RANK; muster checkpoint
        if [ $RANK = 1 ]; then touch {saved}; else {gate(saved)}; rm -r 1; fi"""
    user.run("--nodes", 2, sh=code)
    assert pulled(user, 1, "--checkpoint").keys() == {"2/0", "2/1"}


def test_a_file_that_is_overwritten_after_its_rename_is_not_published_half(unshared_cluster):
    user = unshared_cluster()
    go = user.dir.parent / "go"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; echo good and whole > c; muster checkpoint; echo ready; {gate(go)}
        echo better > new; mv new c; echo ha > c
        exec 3> new; echo first >&3; mv new open; echo second >&3; exec 3>&-; kill -9 $$"""
    job = user.submit(sh=code)
    user.await_log(job, "ready")
    # As if it were still busy with an earlier one. The supervisor wakes it at the end.
    [stager] = [pid for pid, command in processes_of(user.dir).items() if b"--stage" in command]
    os.kill(stager, signal.SIGSTOP)
    go.touch()
    user("wait", job, status=137)
    assert pulled(user, job, "--checkpoint") == {"c": b"good and whole\n", "open": b"first\nsecond\n"}
    assert pulled(user, job, "--checkpoint", "--unfinished")["c"] == b"ha\n"


def test_a_rename_that_came_before_its_directory_was_watched_is_published_with_the_next(unshared_cluster):
    user = unshared_cluster()
    go = user.dir.parent / "go"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; echo ready; {gate(go)}
        {PYTHON} -c 'import os; os.mkdir("1"); open("1/new", "w").write("whole"); os.rename("1/new", "1/c")'
        echo 1 > new; mv new latest; mkdir 2
        # Written in place, in a later tick than the last rename.
        touch tick; until [ 2/c -nt tick ]; do echo ha > 2/c; done
        kill -9 $$"""
    job = user.submit(sh=code)
    user.await_log(job, "ready")
    [stager] = [pid for pid, command in processes_of(user.dir).items() if b"--stage" in command]
    os.kill(stager, signal.SIGSTOP)
    go.touch()
    user("wait", job, status=137)
    resumed = user.run("--resume-from", job, sh="cd $MUSTER_CHECKPOINT_DIR; echo * $(cat 1/c latest)")
    assert said(resumed) == ["1 latest whole1"]


def test_a_checkpoint_that_is_written_in_place_needs_no_rename(unshared_cluster):
    user = unshared_cluster()
    code = """cd $MUSTER_CHECKPOINT_DIR; echo first weights > 1; muster checkpoint
        echo second weights > 2; rm 1; echo 2 > new; mv new latest; exit 1"""
    user.run(sh=code, status=1)
    assert pulled(user, 1, "--checkpoint") == {"2": b"second weights\n", "latest": b"2\n"}
    assert user.json("show", 1)["files"]["warnings"] == []


def test_each_replica_finds_its_own_output_again_and_links_lead_within(unshared_cluster):
    user = unshared_cluster()
    done = user.dir.parent / "done"
    code = f"""cd $MUSTER_OUTPUT_DIR; echo $RANK$MUSTER_ATTEMPT >> log; ln -sf $PWD/log newest
        touch {done}$RANK$MUSTER_ATTEMPT; {gate(f"{done}$((1 - RANK))$MUSTER_ATTEMPT")}
        exit $((MUSTER_ATTEMPT < 2))"""
    user.run("--nodes", 2, "--max-restarts", 2, sh=code)
    own = b"00\n01\n02\n"
    assert pulled(user, 1) == {"log": own, "log.node-1": b"10\n11\n12\n", "newest": own}


@pytest.mark.parametrize("end", ["timeout", "rm"])
def test_saving_has_an_end(unshared_cluster, end):
    user = unshared_cluster("setup_timeout: 5s\nabandon_timeout: 5s" if end == "timeout" else "")
    terabyte = f"{PYTHON} -c 'import os; [os.link(\"big\", str(name)) for name in range(16384)]'"
    job = user.submit("--grace", 0, sh=f"cd $MUSTER_OUTPUT_DIR; head -c 64M /dev/urandom > big; {terabyte}")
    eventually(lambda: "reading its files" in user("show", job).stdout)
    if end == "rm":
        user("rm", job)
        eventually(lambda: not any(b"--stage" in command for command in processes_of(user.dir).values()))
    else:
        user("wait", job)
        assert "has not saved its files after 5s, so they stay there" in user("show", job).stdout
        assert "what could not be saved is in" in user("pull", job, status=1).stderr
    user.run("--nodes", 2, "--cpus", 8, sh="true")


def test_a_restart_waits_for_the_agent_that_keeps_its_files(unshared_cluster):
    user = unshared_cluster("blob_quota: 1M")
    code = "cd $MUSTER_OUTPUT_DIR; [ -e big ] || head -c 2M /dev/urandom > big; md5sum big"
    first = user.run(sh=code).stdout.splitlines()[0]
    kill(user.json("up")["agents"][0]["pid"])
    eventually(lambda: user.json("nodes")[0]["state"] != "READY")
    user("requeue", 1)
    eventually(lambda: list((user.dir / "node-1" / "replicas").glob("1-1-*/user/output")))
    user("up")
    user("wait", 1)
    assert user.log(1) == [first]
