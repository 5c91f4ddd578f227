"""Replays of traces. bench/sharing.py has all three public ones, and the time that they take."""

import re

import corpus
import pytest

TRACE = "job_id,submit_s,duration_s,gpus,user\n1,0,100,6,a\n2,10,50,16,a\n3,20,30,2,b\n4,200,1,1,b\n"
KEYS = ["mean_wait_s", "p50_wait_s", "p99_wait_s", "mean_wait_large_s", "max_wait_s"]


def test_a_small_trace_gives_what_can_be_worked_out_by_hand(user):
    path = user.write("trace.csv", TRACE)
    assert user.json("simulate", path, "--nodes", 2, "--policy", "fifo") == {
        "jobs": 4,
        "mean_wait_s": (90 + 130) / 4,
        "p50_wait_s": 0,
        "p99_wait_s": 130,
        "max_wait_s": 130,
        "mean_wait_large_s": 90,
        "utilization": (600 + 800 + 60) / (16 * 200),
        "expected_starts": None,
    }
    for limits, longest in {"exact": 90, "3x": 90, "rounded": 130, "none": 130}.items():
        assert (
            user.json("simulate", path, "-N2", "--policy=easy", "--limits", limits)["max_wait_s"] == longest
        )
    assert "45.6%" in user("simulate", path, "-N2").stdout


def test_a_configuration_applies_and_a_spreadsheets_file_is_read(user):
    path = user.write(
        "t.csv", '\ufeffGPUs;"User";Submit_s;duration_s\r\n4;a;1000,0;60\r\n;;;\r\n4;a;990;60\r\n'
    )
    assert user.json("simulate", path, "-N1")["max_wait_s"] == 0
    config = user.write("c.yaml", "users: {a: {max_gpus: 4}}")
    assert user.json("simulate", path, "-N1", "--config", config)["max_wait_s"] == 50
    user.write("c.yaml", "queues: {default: {max_time: 90s}}")
    strict = user("simulate", user.write("t.csv", TRACE), "-N2", "--config", config)
    assert "t.csv:2: job not submitted" in strict.stderr
    assert strict.stdout.split()[:2] == ["jobs", "3"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "t.csv has no jobs"),
        ("submit_s,gpus\n0,1", "t.csv:1: there is no column duration_s"),
        (TRACE + "5,x,1,1,a", "t.csv:6: submit_s: 'x'"),
        (TRACE + "5,0,-1,1,a", "t.csv:6: duration_s: '-1' is not between"),
        (TRACE + "5,0,1", "t.csv:6: it has 3 cells"),
        (TRACE + "5,0,1,17,a", "t.csv:6: job not submitted: it needs 3 nodes"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(user, text, error):
    user.write("t.csv", text)
    assert error in user("simulate", "t.csv", "-N2", status=2).stderr


@pytest.mark.parametrize(
    ("row", "options", "tolerance"),
    [("strict FIFO", ["--policy=fifo"], 0), ("EASY, exact", ["--policy=easy", "--limits=exact"], 0.1)],
)
def test_the_yardsticks_give_the_published_figures(user, row, options, tolerance):
    table = corpus.find("corpus/traces/README.md").read_text().partition("### itp-cluster02.csv")[2]
    published = map(int, re.search(rf"\| {row}[^|]*\|(.*)", table)[1].split("|")[:5])
    ours = user.json("simulate", corpus.find("corpus/traces/itp-cluster02.csv"), "-N12", *options)
    assert [round(ours[key]) for key in KEYS] == pytest.approx(list(published), rel=tolerance)


def test_expected_starts_are_compared_with_the_real_ones(user):
    # The first job teaches that such jobs take 100 s. The third then waits for one that takes 160 s.
    path = user.write("t.csv", "submit_s,duration_s,gpus\n0,100,8\n200,160,8\n210,100,8\n")
    learnt = user.json("simulate", path, "-N1", "--expected-starts")["expected_starts"]
    assert learnt == {"sampled": 1, "foreseen": 1, "p50_error_s": 60, "p50_wait_s": 150}
    config = user.write("c.yaml", "learn_run_times: false")
    by_limits = user.json("simulate", path, "-N1", "--expected-starts", "--config", config)
    assert by_limits["expected_starts"]["p50_error_s"] == 3600 - 160
    user.write("c.yaml", "short_job_share: 25")
    assert "not between 0 and 0.5" in user("simulate", path, "-N1", "--config", config, status=2).stderr
