"""Requests that the scheduler works through in slices. bench/stalls.py times them."""

import collections
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import FOREVER, eventually, kill
from raw_api import call, connect, job_request

# Several slices, and a part of one.
SIZE = 700


def ask(user, method, **request):
    status, answer = call(connect(user), method, request)
    assert status == 200, answer
    return answer


def in_parallel(function, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def ended_array(user):
    array = user.submit("--hold", "--array", f"0-{SIZE - 1}", sh="true")
    in_parallel(lambda index: ask(user, "CancelJob", job=f"{array}_{index}"), range(SIZE))
    return array


def states(user, array):
    return collections.Counter(job["state"] for job in ask(user, "ListJobs", array=array, all=True)["jobs"])


def test_a_change_reaches_every_element_and_a_repeated_request_none(user):
    user("up")
    array = ended_array(user)
    requeue = {"job": array, "hold": True, "request_key": "once"}
    in_parallel(lambda _: ask(user, "RequeueJob", **requeue), range(3))
    assert states(user, array) == {"PENDING": SIZE}
    user("cancel", array)
    eventually(lambda: states(user, array) == {"CANCELLED": SIZE})
    ask(user, "RequeueJob", **requeue)
    assert states(user, array) == {"CANCELLED": SIZE}
    user("rm", array)
    assert user.json("queue", "--all") == []


def test_a_change_that_a_crash_cut_short_goes_on_where_it_was(user):
    cluster = user.json("up")
    array = ended_array(user)
    requeue = {"job": array, "hold": True, "request_key": "once"}
    after = ask(user, "GetCluster")["last_event"]
    unanswered = connect(user)
    unanswered.request("POST", "/api/v1/RequeueJob", json.dumps(requeue))
    ask(user, "Watch", after=after, wait_ms=30_000)
    kill(cluster["scheduler"]["pid"])
    user("up")
    # The first slice was stored, so it is not made again.
    user("cancel", f"{array}_0")
    ask(user, "RequeueJob", **requeue)
    assert states(user, array) == {"PENDING": SIZE - 1, "CANCELLED": 1}


@pytest.mark.parametrize("then", ["nothing", "a crash", "its removal"])
def test_all_dependents_of_a_job_hear_of_its_end(user, then):
    cluster = user.json("up")
    first = user.submit("--hold", sh="true")
    request = job_request()
    request["spec"] |= {"dependency": f"afterok:{first}", "cancel_if_dependency_fails": True}
    in_parallel(lambda _: ask(user, "SubmitJob", **request), range(4 * SIZE))
    ask(user, "CancelJob", job=first)
    if then == "a crash":
        kill(cluster["scheduler"]["pid"])
        user("up")
    if then == "its removal":
        ask(user, "RemoveJob", job=first)
    eventually(lambda: user.json("queue") == [])


@pytest.mark.parametrize("crashes", [False, True])
def test_stopping_and_removing_an_experiment_reach_every_trial(user, crashes):
    cluster = user.json("up", "--nodes", 1, "--gpus", 1)
    user("wait", "--until", "running", blocker := user.submit("--gpus", 1, sh=FOREVER))
    search = {
        "max_trials": SIZE,
        "parallel": SIZE,
        "minimize": "loss",
        "parameters": {"x": {"min": 0, "max": 1.0}},
    }
    spec = {"name": "search", "command": ["echo", "{{x}}"], "gpus": 1, "tune": search}
    user("tune", "submit", user.write("search.json", json.dumps(spec)))
    eventually(lambda: len(user.json("queue")) == SIZE + 1)
    for method, listing in [("StopExperiment", []), ("RemoveExperiment", ["--all"])]:
        after = ask(user, "GetCluster")["last_event"]
        unanswered = connect(user)
        unanswered.request("POST", f"/api/v1/{method}", json.dumps({"experiment": "search"}))
        if crashes:
            ask(user, "Watch", after=after, wait_ms=30_000)
            kill(cluster["scheduler"]["pid"])
            cluster = user.json("up")
        eventually(lambda listing=listing: [job["id"] for job in user.json("queue", *listing)] == [blocker])
    eventually(lambda: user.query("tune", "list") == [])


def test_removing_a_running_array_leaves_no_element_behind(user):
    user("up", "--cpus", 4)
    array = user.submit("--array", "0-99999", sh="true")
    user("wait", f"{array}_300", timeout=120)
    user("rm", array)
    eventually(lambda: user.json("queue", "--all") == [])


def test_a_search_sorts_across_its_slices(user):
    user("up")
    names = [f"job-{number * 7919 % 4500:04}" for number in range(4500)]

    def submit(name):
        request = job_request()
        request["spec"] |= {"name": name, "hold": True}
        ask(user, "SubmitJob", **request)

    in_parallel(submit, names)
    found = ask(user, "SearchJobs", order="name", reverse=True, limit=1200)
    assert [row["name"] for row in found["jobs"]] == sorted(names, reverse=True)[:1200]
    assert (int(found["unfinished"]), found["more"]) == (4500, True)
    found = ask(user, "SearchJobs", text="JOB-44 waiting held", order="name")
    assert [row["name"] for row in found["jobs"]] == sorted(names)[4400:]
    assert not found["more"]


def test_many_explanations_at_once_each_get_their_own(user):
    user("up", "--gpus", 8)
    user("wait", "--until", "running", user.submit("--gpus", 8, "--time", "1h", sh=FOREVER))
    jobs = [user.submit("--gpus", 8, "--time", "1h", sh="true") for _ in range(16)]
    answers = in_parallel(lambda job: ask(user, "ExplainJob", job=job), jobs)
    assert [answer["job"] for answer in answers] == jobs
    starts = [answer["expected_start_at"] for answer in answers]
    assert starts == sorted(set(starts))
