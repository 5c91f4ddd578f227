"""A gang's life: start, verdict, restart and end."""

import signal

import pytest
from harness import EXAMPLES, FOREVER, eventually, gate, is_alive, read_until


def test_submit_prints_the_id_alone_and_json_has_the_documented_keys(muster):
    submitted = muster("submit", "--nodes", 4, "--gpus", 4, "--procs", "gpu", "--mem", "1G", "--", "true")
    assert submitted.stdout == "1\n"
    assert "4 nodes x 4 GPUs, 1 GiB, 4 processes each" in submitted.stderr
    muster("wait", 1)
    job = muster.json("show", "true")
    assert (job["id"], job["state"], job["exit_code"], job["attempt"]) == ("1", "SUCCEEDED", 0, 0)
    assert job["submitted_at"] <= job["started_at"] <= job["ended_at"]
    assert job["spec"]["time_limit_s"] == 0
    assert job["spec"]["roles"][0].items() >= {"replicas": 4, "memory_mib": 1024, "gpus": 4}.items()
    assert [(r["node"], len(r["gpus"])) for r in job["replicas"]] == [(f"node-{i}", 4) for i in range(4)]
    assert [event["kind"] for event in job["events"]] == ["SUBMITTED", "PLACED", "STARTED", "ENDED"]


def test_a_gang_waits_whole_and_gpus_have_one_holder(muster):
    first = muster.submit("--gpus", 3, sh=f"echo $MUSTER_GPU_UUIDS; {gate('go')}")
    second = muster.submit("--nodes", 4, "--gpus", 2, sh="touch started")
    muster.await_log(first, "GPU-")
    assert [job["reason"] for job in muster.json("queue")] == [None, "RESOURCES"]
    held = [(gpu["uuid"], gpu["job"]) for node in muster.json("nodes") for gpu in node["gpus"] if gpu["job"]]
    assert held == [(uuid, first) for uuid in muster.log(first, "--raw")[0].split(",")]
    muster("wait", second, "--timeout", "100ms", status=124)
    assert not (muster.home / "started").exists()
    muster.touch("go")
    muster("wait", first, second)
    assert muster.json("queue") == []


def test_one_failing_rank_stops_the_gang_which_restarts_together(muster):
    script = f"""
        trap 'echo stopped; exit 0' TERM
        touch up.$MUSTER_ATTEMPT.$RANK; echo attempt $MUSTER_ATTEMPT
        if [ $RANK != 2 ]; then {FOREVER} & wait; fi
        until [ $(ls up.$MUSTER_ATTEMPT.* | wc -l) = 4 ]; do sleep 0.02; done
        echo bad batch; exit 1"""
    result = muster.run("--nodes", 4, "--max-restarts", 1, sh=script, status=1)
    assert result.stdout.count("attempt 0") == result.stdout.count("attempt 1") == 4
    assert result.stdout.count("stopped") == 6
    assert "rank 2 (node-2 on node-2) exited with code 1" in result.stderr.splitlines()[-1]
    job = muster.json("show", 1)
    assert (job["state"], job["reason"], job["attempt"]) == ("FAILED", "EXIT_CODE", 1)
    assert (job["failure"]["rank"], job["failure"]["log_tail"]) == (2, "attempt 1\nbad batch")


@pytest.mark.parametrize(("code", "state"), [(0, "SUCCEEDED"), (3, "FAILED")])
def test_the_verdict_waits_for_every_rank(muster, code, state):
    script = f"echo ran >> runs.$RANK; [ $RANK = 0 ] && exit; {gate('go')}; touch done; exit {code}"
    job = muster.submit("--nodes", 2, sh=script)
    eventually(lambda: muster.json("show", job)["replicas"][0]["state"] == "SUCCEEDED")
    muster("wait", job, "--until", "running")
    assert muster.json("show", job)["state"] == "RUNNING"
    muster.touch("go")
    assert muster.json("wait", job, status=code)[0]["state"] == state
    assert (muster.home / "done").exists()
    assert [path.read_text() for path in muster.home.glob("runs.*")] == ["ran\n"] * 2


def test_a_job_can_end_with_its_leader(muster):
    muster.write(
        "job.yaml",
        f"roles:\n- {{name: chief, leader: true, command: 'true'}}\n- {{name: ps, command: {FOREVER}}}",
    )
    job = muster.json("run", "job.yaml")
    assert [job["state"], *(replica["state"] for replica in job["replicas"])] == [
        "SUCCEEDED",
        "SUCCEEDED",
        "STOPPED",
    ]


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("kill -SEGV $$", 139), (FOREVER, 143)])
def test_an_escaped_child_is_gone_before_the_gpu_is_offered_again(muster, ending, status):
    muster.write("escape.sh", f"trap '' TERM; echo $$ > pid.new; mv pid.new pid; exec {FOREVER}")
    escape = f"""
        [ $NODE_RANK = 0 ] || exit 0
        (setsid sh escape.sh &); {gate("pid")}; {gate("go")}; echo ending; {ending}"""
    first = muster.submit("--nodes", 4, "--gpus", 4, "--grace", 1, sh=escape)
    second = muster.submit("--gpus", 1, sh="test -s pid && test ! -e /proc/$(cat pid)")
    muster.touch("go")
    muster.await_log(first, "ending")
    if ending == FOREVER:
        muster("cancel", first)
    muster("wait", first, status=status)
    assert not is_alive(int((muster.home / "pid").read_text()))
    muster("wait", second)


def test_the_time_limit_kills_what_ignores_term(muster):
    job = muster.json(
        "run", "--time", "1s", "--grace", 1, "--", "env", "--ignore-signal=TERM", "sleep", 600, status=143
    )
    assert (job["state"], job["reason"]) == ("FAILED", "TIME_LIMIT")


def test_a_wrapped_program_has_its_grace_after_the_wrapper_dies(muster):
    muster.write(
        "inner.sh", f"trap 'touch warned; {gate('go')}; echo saved; exit' TERM; echo up; {FOREVER} & wait"
    )
    job = muster.submit("--grace", "10m", sh="sh inner.sh; true")
    muster.await_log(job, "up")
    muster("cancel", job)
    eventually((muster.home / "warned").exists)
    assert muster.json("show", job)["state"] == "STOPPING"
    muster.touch("go")
    muster("wait", job, status=143)
    assert muster.log(job)[-1] == "[node-0] saved"


def test_a_signal_reaches_every_process(muster):
    job = muster.submit(
        "--nodes", 2, "--procs", 2, sh="trap 'echo got' USR1; echo up; while :; do sleep 1; done"
    )
    muster.await_log(job, "up", 4)
    muster("signal", "usr1", job)
    muster.await_log(job, "got", 4)
    muster("cancel", job)
    muster("wait", job, status=143)
    assert "is not running" in muster("signal", "-s", 10, job, status=1).stderr


def heed_hangups():
    """The tests themselves may run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def test_ctrl_c_cancels_but_a_lost_terminal_does_not(muster):
    for number, status in [(signal.SIGHUP, -signal.SIGHUP), (signal.SIGINT, 143)]:
        child = muster.start("run", "--", "sh", "-c", f"echo up; {FOREVER}", preexec_fn=heed_hangups)
        read_until(child.stdout.fileno(), "up")
        child.send_signal(number)
        assert child.wait() == status
    assert [job["state"] for job in muster.json("queue", "--all")] == ["RUNNING", "CANCELLED"]


def test_run_times_out_and_leaves_the_job(muster):
    assert "goes on" in muster.run("--timeout", "200ms", sh=FOREVER, status=124).stderr
    assert len(muster.json("queue")) == 1


def test_filters_choose_jobs_and_rm_deletes_all_of_them(muster):
    for name, project in [("a", "x"), ("b", "x"), ("a", "y")]:
        job = muster.submit(
            "-J", name, "--project", project, sh=f"touch $MUSTER_OUTPUT_DIR/model; echo up; {FOREVER}"
        )
        muster.await_log(job, "up")

    def ids(*filters):
        return [job["id"] for job in muster.json("queue", *filters)]

    assert (ids("--name", "a"), ids("--project", "x"), ids("--user", "nobody")) == (
        ["1", "3"],
        ["1", "2"],
        [],
    )
    muster("cancel", "--name", "", status=2)
    assert "no job 9" in muster("cancel", 9, "a", status=1).stderr
    muster("wait", 3, status=143)
    assert (ids(), ids("--state", "cancelled"), ids("--all")) == (["1", "2"], ["3"], ["1", "2", "3"])
    muster("rm", "--project", "x")
    assert ids("--all") == ["3"]
    for kept in (muster.dir / "files", muster.dir / "scheduler" / "logs"):
        eventually(lambda kept=kept: [path.name.split("-")[0] for path in kept.iterdir()] == ["3"])


def test_a_script_is_copied_at_submit_and_still_imports_its_neighbours(muster):
    (muster.home / "src").mkdir()
    muster.write("src/helper.py", "WORD = 'first'")
    script = muster.write(
        "src/train.py", "#MUSTER --cpus 8\r\nimport helper, sys\r\nprint(helper.WORD, sys.argv[1:])\r\n"
    )
    muster.submit("--nodes", 4, sh=gate("go"))
    job = muster("submit", "src/train.py", "--lr", "a b", "$HOME").stdout.strip()
    script.unlink()
    muster.touch("go")
    assert muster.log(job, "-f") == ["[node-0] first ['--lr', 'a b', '$HOME']"]


def test_the_examples_run(muster):
    assert "[node-1] rank 1 of 2 runs on node-1" in muster("run", EXAMPLES / "hello.sh").stdout
    assert "[worker-1] worker 1 sees" in muster("run", EXAMPLES / "roles.yaml").stdout


def test_a_program_that_cannot_start_is_a_launch_failure(muster):
    muster.write("tool", "#!/bin/sh\r\ntrue\r\n").chmod(0o755)
    job = muster.json("run", "--max-restarts", 2, "--", "./tool", status=127)
    assert (job["reason"], job["attempt"]) == ("LAUNCH_FAILED", 0)
    assert "Windows line ends" in job["message"]


def test_a_follower_learns_how_a_removed_job_ended(muster):
    child = muster.start("run", "--", "sh", "-c", f"echo up; {FOREVER}")
    read_until(child.stdout.fileno(), "up")
    muster("rm", 1)
    assert child.wait() == 143
