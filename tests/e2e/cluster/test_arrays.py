"""Arrays, dependencies, begin times and warning signals of native jobs."""

from harness import FOREVER, PATIENCE, eventually, gate, kill


def states(user):
    return {job["id"]: job["state"] for job in user.json("queue", "--all")}


def reason(user, job):
    return user.json("show", job)["reason"]


def test_an_array_is_one_record_until_its_elements_start(user):
    cluster = user.json("up", "--cpus", 8)
    code = f"i=$MUSTER_ARRAY_INDEX; echo $MUSTER_JOB_ID $KEPT; {gate('go$i')}; exit $((i == 1 ? 7 : 0))"
    user.env["KEPT"] = "inherited"
    job = user.submit("--array", "0-99999%2", "-o", "out/%A-%a", sh=code)
    eventually(lambda: states(user) == {job: "PENDING", "1_0": "RUNNING", "1_1": "RUNNING"})
    assert reason(user, job) == "ARRAY_LIMIT"
    assert user.json("show", "1_500")["state"] == "PENDING"
    user("cancel", "1_2")
    user("hold", "1_3")
    kill(cluster["scheduler"]["pid"])
    user.touch("go1")
    user("up")
    user("wait", "1_1", status=7)
    user("wait", "1_4", "--until", "running")
    assert user.json("show", job)["array"] == {
        "size": 100000,
        "waiting": 99996,
        "running": 2,
        "succeeded": 0,
        "failed": 1,
        "cancelled": 1,
        "unstarted": "5-99999",
        "skipped": "",
    }
    waiter = user.start("wait", "1_77")
    user("cancel", job)
    user("wait", job, status=143)
    assert waiter.wait(PATIENCE) == 143
    assert user.read("out/1-1") == "1_1 inherited\n"
    assert "there is no job 1_100000" in user("show", "1_100000", status=1).stderr
    user("rm", job)
    assert states(user) == {}


def test_elements_are_requeued_alone_or_together_and_keep_to_the_limit(muster):
    code = """mkdir alone; echo try $MUSTER_ATTEMPT; rmdir alone
        [ $MUSTER_ARRAY_INDEX$MUSTER_ATTEMPT != 50 ] || exit 4"""
    ran = muster("run", "--array", "1,5,9%1", "--", "sh", "-ec", code, status=4)
    assert ran.stdout.splitlines() == [f"[1_{index} node-0] try 0" for index in [1, 5, 9]]
    assert "1 of 3 elements failed" in ran.stderr
    muster("requeue", "--state", "failed")
    muster("wait", 1)
    assert [line[-1] for line in muster.log(1)] == ["0", "1", "0"]
    muster("requeue", 1)
    muster("wait", 1)
    assert [line[-1] for line in muster.log(1)] == ["1", "2", "1"]
    assert "name one element" in muster("exec", 1, "--", "true", status=125).stderr


def test_removing_an_element_takes_its_outputs_and_names_it(muster):
    job = muster.submit("--array", "0-1", sh="touch $MUSTER_OUTPUT_DIR/model")
    muster("wait", job)
    assert muster("rm", f"{job}_0").stderr == f"removed job {job}_0\n"
    eventually(lambda: len(list(muster.dir.glob("files/**/model"))) == 1)


def test_dependencies_outlast_a_restart_and_the_removal_of_what_they_named(user):
    cluster = user.json("up", "--cpus", 8)
    done = user.submit("-J", "first", sh="true")
    user("wait", done)
    flaky = user.submit(sh=f"{gate('go')}; [ $MUSTER_ATTEMPT = 1 ]")
    both = user.submit("--dependency", f"afterok:first:{flaky}", sh="true")
    doomed = user.submit("-d", f"afterok:{flaky}", "--kill-on-invalid-dep", sh="true")
    user("rm", done)
    assert reason(user, both) == "DEPENDENCY"
    kill(cluster["scheduler"]["pid"])
    user.touch("go")
    user("up")
    assert "its dependency has failed" in user("wait", doomed, status=143).stderr
    assert (states(user)[both], reason(user, both)) == ("PENDING", "DEPENDENCY_FAILED")
    user("requeue", doomed)
    user("wait", doomed, status=143)
    user("requeue", flaky, doomed)
    user("wait", both, doomed)
    assert user.json("show", doomed)["started_at"] > user.json("show", flaky)["ended_at"]
    assert (
        "dependency: there is no job 99" in user("submit", "-d", "afterok:99", "--", "true", status=2).stderr
    )


def test_a_job_begins_no_earlier_than_it_asked_to(muster):
    late = muster.submit("--begin", "now+1hour", sh="true")
    muster("run", "--begin", "now+1", "--", "true")
    job = muster.json("show", 2)
    assert [event["reason"] for event in job["events"] if event["kind"] == "WAITING"] == ["BEGIN_TIME"]
    assert reason(muster, late) == "BEGIN_TIME"
    muster("run", "--begin", "2001-01-01T10:00", "--", "true")


def test_the_warning_comes_before_the_limit_even_without_a_scheduler(user):
    cluster = user.json("up", "--cpus", 8)
    code = f"trap 'touch warned$RANK; exit 0' USR1; touch up$RANK; {FOREVER} & wait"
    job = user.submit("--procs", 2, "--time", "10m", "--signal", "USR1@597", sh=code)
    user("wait", job, "--until", "running")
    kill(cluster["scheduler"]["pid"])
    user.await_file("warned0")
    user.await_file("warned1")
    user("up")
    user("wait", job)


def test_one_element_is_released_from_a_held_array(muster):
    muster.submit("--hold", "--array", "1-3", sh="true")
    muster("release", "1_2")
    muster("wait", "1_2")
    muster("requeue", "1_2")
    muster("wait", "1_2")
    assert (states(muster), reason(muster, 1)) == ({"1": "PENDING", "1_2": "SUCCEEDED"}, "HELD")
    muster("release", 1)
    muster("wait", 1)


def test_a_removed_element_is_missed_in_the_log_and_runs_again_with_its_array(muster):
    array = muster.submit("--array", "0-2", sh='echo ran; [ "$MUSTER_ARRAY_INDEX" != 1 ] || [ -e mended ]')
    muster("wait", array, status=1)
    muster("rm", f"{array}_1")
    assert "no log of 1 element, expired or removed: 1" in muster("logs", array).stderr
    muster.write("mended", "")
    muster("requeue", array)
    muster("wait", array)
    assert muster.log(array, "--raw") == ["ran"] * 3
