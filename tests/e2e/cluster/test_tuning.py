"""Experiments, from the command line."""

import csv
import json
import re
import shutil
import signal

import pytest
from harness import EXAMPLES, FOREVER, Terminal, eventually, gate, is_connected, kill, read_until
from images import make_image

RANGE = ["--parameter", "x={min: 0, max: 1}"]
GRID = ["--algorithm", "grid"]


def start(user, *options, sh):
    """Its trials have x in $X."""
    options = [*options, "--minimize", "loss", "-e", "X={{x}}", "--", "sh", "-c", sh]
    return user("tune", "submit", *options).stdout.strip()


def show(user, experiment, command="show"):
    return json.loads(user("tune", command, "--json", experiment).stdout)


def finish(user, experiment, status=0):
    user("tune", "wait", experiment, status=status)
    return show(user, experiment)


def states(user, experiment):
    return [
        trial["state"] for trial in sorted(show(user, experiment)["trials"], key=lambda each: each["trial"])
    ]


def check_refusal(user, args, words):
    result = user("tune", "submit", *RANGE, "--minimize", "loss", *args.split(), status=2)
    assert re.fullmatch(r"error: .*\nhint: .*\n", result.stderr)
    assert words in result.stderr
    assert user("tune", "list", "--json").stdout.strip() == "[]"


def test_a_spec_finds_its_best_and_values_stay_text(unshared):
    unshared.write(
        "train.py",
        "import os, sys\nlr, epochs = float(sys.argv[1][5:]), int(sys.argv[2])\n"
        "print(sys.argv[3:], os.environ['MUSTER_TRIAL'], os.environ['MUSTER_EXPERIMENT'])\n"
        "for epoch in range(epochs): print(f'accuracy={1 - lr - epoch} epoch={epoch}')",
    )
    hit = unshared.outside("hit")
    words = [f"a b; $(touch {hit})", '=1+"2"\x1b[2J']
    spec = f"""
name: fit
command: [python, train.py, "--lr={{{{lr}}}}", "{{{{ epochs }}}}", "{{{{opt}}}}", "{{{{!lr}}}}"]
tune:
  parameters:
    lr: {{min: 0.001, max: 0.1, log: true}}
    epochs: {{min: 1, max: 5, type: int}}
    opt: {json.dumps(words)}
  maximize: accuracy
  algorithm: cmaes
  max_trials: 12
  parallel: 2
  seed: 1
"""
    assert unshared("tune", "submit", unshared.write("fit.yaml", spec)).stdout == "1\n"
    trials = finish(unshared, "fit")["trials"]
    assert sorted(trial["trial"] for trial in trials) == list(range(1, 13))
    assert [trial["score"] for trial in trials] == sorted(
        (1 - each["parameters"]["lr"] for each in trials), reverse=True
    )
    best = show(unshared, 1, "best")
    assert best == trials[0]
    assert best["metrics"] == {"accuracy": best["score"], "epoch": best["parameters"]["epochs"] - 1}
    assert (
        unshared.log(best["job"], "--raw")[0] == f"{[best['parameters']['opt'], '{{lr}}']} {best['trial']} 1"
    )
    assert unshared.json("show", best["job"])["name"] == f"fit-{best['trial']}"
    assert not hit.exists()
    text = (
        unshared("tune", "show", 1).stdout
        + unshared("tune", "best", 1).stdout
        + unshared("tune", "list").stdout
    )
    assert "12 of 12: 12 succeeded" in text
    assert "\x1b" not in text
    rows = list(csv.DictReader(unshared("tune", "show", "--csv", 1).stdout.splitlines()))
    assert [float(row["lr"]) for row in rows] == [trial["parameters"]["lr"] for trial in trials]
    assert {row["opt"][:4] for row in rows} == {"a b;", "'=1+"}


def test_numbers_are_exact_nan_never_wins_and_a_missing_metric_is_named(unshared):
    go = unshared.outside("go")
    code = f"""case $X in
        split) printf loss=12; {gate(go)}; echo 3.5;;
        other) echo val_loss=-1 lr=2;;
        *) echo loss=$X;; esac"""
    values = "x=[split, -7.5e-05, 888.33, .5, 1E+3, nan, inf, -inf, other]"
    experiment = start(unshared, *GRID, "--parameter", values, sh=code)
    eventually(lambda: show(unshared, experiment)["counts"]["total"] == 9 and unshared.log("sh-1"))
    go.touch()
    trials = {trial["values"]["x"]: trial for trial in finish(unshared, experiment)["trials"]}
    scores = {"-7.5e-05": -7.5e-05, ".5": 0.5, "split": 123.5, "888.33": 888.33, "1E+3": 1000}
    lacking = dict.fromkeys(["nan", "inf", "-inf", "other"])
    assert [(name, trial["score"]) for name, trial in trials.items()] == list((scores | lacking).items())
    assert {trials[name]["state"] for name in lacking} == {"METRIC_MISSING"}
    assert trials["other"]["message"] == "it never reported loss, only val_loss, lr"
    assert show(unshared, experiment, "best")["metrics"] == {"loss": -7.5e-05}


def test_killing_the_scheduler_loses_no_trial_and_repeats_none(user):
    cluster = user.up_unshared("--nodes", 2, "--cpus", 4)
    go, ledger = user.outside("go"), user.write(user.outside("ran"), "")
    code = f"echo $MUSTER_TRIAL $X >> {ledger}; [ $MUSTER_TRIAL != 1 ] || {gate(go)}; echo loss=$X"
    experiment = start(user, *RANGE, "--max-trials", 150, "--parallel", 4, sh=code)
    waiter = user.start("tune", "wait", experiment)
    eventually(lambda: is_connected(waiter.pid))
    for count in range(5, 150, 18):
        eventually(lambda count=count: ledger.read_text().count("\n") >= count)
        kill(cluster["scheduler"]["pid"])
        cluster = user.json("up")
    go.touch()
    assert waiter.wait() == 0
    trials = show(user, experiment)["trials"]
    assert sorted(ledger.read_text().splitlines()) == sorted(
        f"{each['trial']} {each['values']['x']}" for each in trials
    )
    assert [trial["score"] for trial in trials] == sorted({trial["parameters"]["x"] for trial in trials})
    assert len(trials) == len(user.json("queue", "--all")) == 150


def test_a_trial_is_a_gang_a_container_or_a_batch_script(unshared, tmp_path):
    image = make_image(tmp_path / "image.tar", Env=["PATH=/bin"])
    script = """#!/bin/sh
#SBATCH -N2 -o out.{{trial}}
#MUSTER --parameter 'x=[1, 2]' --minimize loss --algorithm grid
srun sh -c '[ $SLURM_PROCID = 0 ] || echo loss={{x}}'
"""
    two = [*GRID, "--parameter", "x=[1, 2]"]
    experiments = [
        start(unshared, *two, "--nodes", 3, "--gpus", 4, sh="echo loss=$((X + RANK))"),
        start(unshared, *two, "--image", image, "--metrics-file", "/tmp/m", sh="echo loss=$X > /tmp/m"),
        unshared("tune", "submit", unshared.write("job.sbatch", script)).stdout.strip(),
    ]
    for experiment in experiments:
        assert [trial["score"] for trial in finish(unshared, experiment)["trials"]] == [1, 2]
    unshared("pull", show(unshared, experiments[2])["trials"][1]["job"], ".")
    assert unshared.read("out.2") == "loss=2\n"


def test_later_trials_run_the_snapshot_of_the_submit(unshared_cluster):
    user = unshared_cluster()
    user.write("value", "0.25")
    experiment = start(user, *RANGE, "--max-trials", 1, sh="echo loss=$(cat value)")
    user("rm", finish(user, experiment)["best"]["job"])
    user.write("value", "9")
    user("down")
    user("up")
    user("tune", "update", "--max-trials", 2, experiment)
    assert [trial["score"] for trial in finish(user, experiment)["trials"]] == [0.25, 0.25]


def test_a_trial_that_falls_behind_is_stopped_and_keeps_its_score(unshared):
    options = [*GRID, "--parameter", "x=[2, 3, 4, 9, 1]", "--parallel", 1, "--early-stopping", "asha"]
    experiment = start(unshared, *options, sh=f"echo loss=$X; [ $X != 9 ] || {FOREVER}")
    last = finish(unshared, experiment)["trials"][-1]
    assert (last["state"], last["score"], last["message"]) == (
        "EARLY_STOPPED",
        9,
        "at step 1, loss was number 4 of 4",
    )
    assert states(unshared, experiment).count("SUCCEEDED") == 4


def test_a_goal_or_too_many_failures_end_it(unshared):
    options = [*GRID, "--parameter", "x=[5, 1, 7]", "--parallel", 2]
    reached = start(unshared, *options, "--goal", 1, sh=f"[ $X = 1 ] || {FOREVER}; echo loss=$X")
    assert finish(unshared, reached)["message"] == "trial 2 reached the goal"
    assert states(unshared, reached) == ["CANCELLED", "SUCCEEDED"]
    failing = start(unshared, *RANGE, "--parallel", 1, "--max-failed", 2, sh="echo loss=0; exit 3")
    assert re.match("2 trials failed.* 3", finish(unshared, failing, 1)["message"])
    assert "has ended with a score" in unshared("tune", "best", failing, status=1).stderr
    unshared("tune", "update", "--max-failed", 3, failing)
    assert finish(unshared, failing, 1)["counts"]["failed"] == 3


def test_it_is_stopped_resumed_and_removed(unshared):
    go = unshared.outside("go")
    options = [*RANGE, "--max-trials", 5, "--parallel", 2, "--request-key", "key"]
    code = f"{gate(go)}; echo loss=$X"
    experiment = start(unshared, *options, sh=code)
    assert start(unshared, *options, sh=code) == experiment
    eventually(lambda: states(unshared, experiment) == ["RUNNING"] * 2)
    unshared("tune", "wait", "--timeout", "10ms", experiment, status=124)
    unshared("rm", "sh-1")
    eventually(lambda: states(unshared, experiment) == ["CANCELLED", "RUNNING", "RUNNING"])
    unshared("tune", "stop", "--drain", experiment)
    go.touch()
    assert finish(unshared, experiment, 143)["counts"].items() >= {"total": 3, "succeeded": 2}.items()
    go.unlink()
    unshared("tune", "update", "--parallel", 1, experiment)
    eventually(lambda: states(unshared, experiment)[3:] == ["RUNNING"])
    unshared("tune", "stop", experiment)
    assert finish(unshared, experiment, 143)["counts"].items() >= {"total": 4, "cancelled": 2}.items()
    unshared("tune", "update", experiment)
    eventually(lambda: states(unshared, experiment)[4:] == ["RUNNING"])
    assert json.loads(unshared("tune", "rm", "--json", experiment).stdout)[0]["parallel"] == 1
    assert unshared.json("queue", "--all") == json.loads(unshared("tune", "list", "--json").stdout) == []
    assert "there is no experiment" in unshared("tune", "show", experiment, status=1).stderr


def test_the_table_is_live_on_a_terminal(unshared):
    go = unshared.outside("go")
    experiment = start(unshared, *RANGE, "--max-trials", 1, sh=f"echo loss=0.75; {gate(go)}; echo loss=0.125")
    left, stayed = (Terminal(unshared, "tune", "show", experiment) for _ in range(2))
    read_until(left.fd, "0.75")
    left.type("\x03")
    assert left.leave() == -signal.SIGINT
    read_until(stayed.fd, "0.75")
    go.touch()
    read_until(stayed.fd, "1 trial ran")
    assert stayed.leave() == 0


def test_a_users_limit_of_jobs_only_delays_trials(user):
    user.up_unshared("--config", user.write("s.yaml", "max_jobs_per_user: 1"))
    go = user.outside("go")
    experiment = start(user, *RANGE, "--max-trials", 2, sh=f"{gate(go)}; echo loss=$X")
    eventually(lambda: "the next trial waits" in show(user, experiment)["message"])
    go.touch()
    assert finish(user, experiment)["counts"]["succeeded"] == 2


def test_a_restore_and_down_stop_it_until_it_is_updated(user):
    user.up_unshared()
    go = user.outside("go")
    experiment = start(user, *RANGE, "--max-trials", 3, "--parallel", 1, sh=f"{gate(go)}; echo loss=$X")
    eventually(lambda: states(user, experiment) == ["RUNNING"])
    user("admin", "backup", "backups")
    user("admin", "restore", "backups")
    assert "stopped by a restore" in show(user, experiment)["message"]
    user("tune", "update", experiment)
    user("down")
    user("up")
    assert finish(user, experiment, 143)["counts"]["total"] == 1
    go.touch()
    user("tune", "update", experiment)
    assert finish(user, experiment)["counts"]["succeeded"] == 2


def test_another_user_sees_only_that_it_exists(multi_user_cluster):
    lab = multi_user_cluster(1)
    owner, other, admin = map(lab.member, ["user1", "user2", "admin1"])
    experiment = start(owner, *GRID, "--parameter", "x=[hush]", sh="echo loss=$(id -u)")
    assert finish(owner, experiment)["best"]["score"] == 61001
    for command in ["show", "best", "wait", "update", "stop", "rm"]:
        assert "is user1's" in other("tune", command, experiment, status=None).stderr
    listed = other("tune", "list", "--all", "--json").stdout
    assert json.loads(listed)[0]["user"] == "user1"
    assert not re.search("hush|61001", listed + other("queue", "--all", "--json").stdout)
    admin("tune", "rm", experiment)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("-- echo", "the parameter x is not used"),
        ("-- echo {{x}} {{xx}}", "{{xx}}, which is no parameter"),
        ("--parameter y=[a,b;c] -- sh -c {{x}}{{y}}", "through a shell"),
        ("--algorithm cmaes -- echo {{x}}", "needs at least two"),
        ("--algorithm tep -- echo {{x}}", "did you mean 'tpe'"),
        ("--gpus 5 -- echo {{x}}", "the largest node has 4"),
    ],
)
def test_bad_input_is_refused_at_submit(unshared, args, words):
    check_refusal(unshared, args, words)


def test_trials_on_a_shared_path_may_not_share_a_metrics_file(muster):
    # In workspaces, each would have its own.
    check_refusal(muster, "--metrics-file m -- echo {{x}}", "may share the metrics_file")


def test_the_example_trains_and_is_no_plain_job(unshared):
    shutil.copytree(EXAMPLES, unshared.home / "examples")
    assert "muster tune submit" in unshared("submit", "examples/tune.yaml", status=2).stderr
    fixed = [
        "--parameter=lr=0.001",
        "--parameter=optimizer=Adam",
        "--parameter=width={min: 32, max: 33, type: int}",
    ]
    unshared("tune", "submit", *fixed, "--max-trials", 1, "examples/tune.yaml")
    assert finish(unshared, "mlp")["best"]["score"] > 0.8
