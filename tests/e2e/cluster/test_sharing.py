"""Queues, quotas, fair share, backfill and preemption, on real daemons."""

import csv
import json
import time
from datetime import datetime

import pytest
from harness import FOREVER, eventually, gate, kill


def up(user, config="", nodes=1, gpus=8):
    path = user.write("scheduler.yaml", config)
    return user.json("up", "--nodes", nodes, "--cpus", 16, "--gpus", gpus, "--config", path)


def hog(user, *options):
    job = user.submit(*options, sh=FOREVER)
    user("wait", "--until", "running", job)
    return job


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def waits(user, job):
    shown = user.json("show", job)
    return shown["state"] == "PENDING" and shown["reason"]


def nodes_of(user, job):
    return sorted(replica["node"] for replica in user.json("show", job)["replicas"])


@pytest.mark.parametrize("limit", [[], ["--time", "10m"]])
def test_small_jobs_do_not_starve_a_large_one_and_fill_the_gap(user, limit):
    up(user)
    small = [user.submit("--gpus", 1, *limit, sh=gate(f"end{n}")) for n in range(7)]
    user("wait", "--until", "running", *small)
    large = user.submit("--gpus", 8, sh=gate("end"))
    later = []
    for n, job in enumerate(small):
        later.append(user.submit("--gpus", 1, *limit, sh="true"))
        assert (waits(user, large), waits(user, later[-1])) == ("RESOURCES", "PRIORITY")
        if limit:
            user.run("--gpus", 1, "--time", "5m", sh="true")
        user.touch(f"end{n}")
        user("wait", job)
    user("wait", "--until", "running", large)
    assert all(waits(user, job) for job in later)
    user.touch("end")
    user("wait", large, *later)


def test_explain_names_what_blocks_and_its_suggestions_start_at_once(user):
    up(user, "queues: {side: {nodes: node-2, max_time: 2d, default_priority: 1}}", nodes=3)
    first = hog(user, "-N", 3, "--gpus", 4, "--time", "4h")
    gang = user.submit("--gpus", 8, "--time", "1h", "--exclude", "node-2", sh=FOREVER)
    long = ["-N", 3, "--gpus", 2, "--time", "1d"]
    behind = user.submit(*long, sh=FOREVER)
    why = user.json("explain", gang)
    end = seconds(user.json("show", first)["started_at"]) + 4 * 3600
    assert seconds(why["expected_start_at"]) == pytest.approx(end, abs=0.01)
    assert [(each["job"], each["running"]) for each in why["blockers"]] == [(first, True)]
    assert {each["cause"]: each["names"] for each in why["nodes"]} == {
        "GPUS": "node-[0-1]",
        "NODELIST": "node-2",
    }
    assert "2 nodes x 4 GPUs would start now" in user("explain", gang).stdout
    later = user.json("explain", behind)
    assert seconds(later["expected_start_at"]) == pytest.approx(end + 3600, abs=0.01)
    assert (later["reason"], later["blockers"][0]["job"]) == ("PRIORITY", gang)
    assert {each["cause"]: each["count"] for each in later["nodes"]} == {"KEPT": 1, "FREE": 2}
    assert [each["options"][0] for each in later["suggestions"]] == ["--time", "--nodes", "--preemptible"]
    assert "a time limit of 3h" in later["suggestions"][0]["text"]
    assert [line.split()[7] for line in user("queue").stdout.splitlines()[1:]] == ["-", "in", "in"]
    assert "N/A" not in user.slurm("squeue", "--start", "-h", "-o", "%S").stdout
    for suggestion in later["suggestions"]:
        user.run(*long, *suggestion["options"], sh="true")
    user.run("--gpus", 8, "--time", "1h", "--exclude", "node-2", *why["suggestions"][0]["options"], sh="true")
    user("update", behind, "--time", "3h")
    user("wait", "--until", "running", behind)


def test_explain_tells_of_jobs_that_do_not_wait_for_room(muster):
    muster.run(sh="echo $(printf '\\033[2J')why; exit 3", status=3)
    failed = muster("explain", 1).stdout
    assert "Job 1 failed (EXIT_CODE): rank 0" in failed
    assert "\n  why\nat fault  code\n" in failed
    assert "held until `muster release 2`" in muster("explain", muster.submit("--hold", sh="true")).stdout
    assert muster("explain", hog(muster, "-N", 4, "--gpus", 4)).stdout == "Job 3 is running.\n"
    array = muster.submit("--array", "1-3", "--gpus", 1, sh="true")
    assert "no time limit" in muster.json("explain", array)["start_note"]
    assert muster.json("explain", f"{array}_2")["blockers"][0]["job"] == "3"
    assert "there is no job 99" in muster("explain", 99, status=1).stderr


def test_borrowed_quota_is_taken_back_from_the_job_that_loses_least(user):
    up(user, "projects: {a: {max_gpus: 4}, b: {max_gpus: 4}}")
    hog(user, "--project", "a", "--gpus", 4)
    over = user.submit("--project", "a", "--gpus", 2, sh=FOREVER)
    assert waits(user, over) == "QUOTA"
    assert ["--preemptible"] in [each["options"] for each in user.json("explain", over)["suggestions"]]
    assert "--preemptible" in user("submit", "--project=a", "--gpus=5", "--", "true", status=2).stderr
    borrow = ["--project", "a", "--gpus", 2, "--preemptible"]
    old = user.submit(*borrow, sh=f"{gate('save')}; muster checkpoint; echo saved; {FOREVER}")
    young = hog(user, *borrow)
    user.touch("save")
    user.await_log(old, "saved")
    shares = {each["name"]: each for each in user.json("shares") if each["kind"] == "project"}
    assert [shares["a"][key] for key in ("gpus", "preemptible_gpus", "max_gpus")] == [8, 4, 4]
    user.run("--project", "b", "--gpus", 2, sh="true")
    eventually(lambda: user.json("show", old)["attempt"] == 1)
    assert user.json("show", old)["attempts"][0]["reason"] == "PREEMPTED"
    assert user.json("show", young)["attempt"] == 0
    assert waits(user, over) == "QUOTA"


def test_preemption_costs_no_restart_but_a_bug_does(user):
    up(user)
    code = f"echo in $MUSTER_ATTEMPT; {gate('end')}"
    job = user.submit("--gpus", 8, "--preemptible", sh=code)
    for attempt in range(3):
        user.await_log(job, f"in {attempt}")
        user.run("--gpus", 1, sh="true")
    user.touch("end")
    user("wait", job)
    assert [each["reason"] for each in user.json("show", job)["attempts"]] == ["PREEMPTED"] * 3 + [None]
    user.run("-J", "bug", "--preemptible", "--max-restarts", 2, sh="exit 1", status=1)
    events = user.json("show", "bug")["events"]
    restarts = [each["message"].partition(" because")[0] for each in events if each["kind"] == "RESTARTING"]
    assert restarts == ["restarting", "restarting in 1s"]


SAVER = """
import os, signal, sys, time
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
if os.environ["MUSTER_ATTEMPT"] == "0":
    os.write(1, b"ready\\n")
    while not heard:
        time.sleep(0.05)
    time.sleep(45)
    os.write(1, f"saved after {len(heard)} signal\\n".encode())
"""


def test_every_rank_hears_once_and_has_all_of_its_grace(user):
    up(user, nodes=4, gpus=2)
    user.write("train.py", SAVER)
    gang = ["-N", 2, "--gpus", 2, "--preemptible", "--grace", 60]
    jobs = [
        user.submit(*gang, "--procs", 2, sh="python train.py; echo not reached"),
        user("submit", *gang, "--", "torchrun", "train.py").stdout.strip(),
    ]
    for job in jobs:
        user.await_log(job, "ready", 4)
    user.run("-N", 4, "--gpus", 2, sh="true")
    user("wait", *jobs)
    for job in jobs:
        assert sum("saved after 1 signal" in line for line in user.log(job, "--attempt", 0)) == 4
        assert user.json("show", job)["attempt"] == 1


def test_a_job_with_a_signal_gets_that_and_one_that_cannot_be_requeued_ends(user):
    up(user, "queues: {spare: {preemptible: true}}\nmax_preemption_grace: 1s")
    code = "trap 'echo USR1' USR1; trap 'echo TERM' TERM; echo ready; while :; do sleep 0.02; done"
    options = ["-p", "spare", "--gpus", 8, "--signal", "B:USR1@60", "--no-requeue", "-o", "out"]
    job = user.sbatch(*options, sh=f"#MUSTER --grace 1h\n{code}")
    user.await_log(job, "ready")
    user.run("--gpus", 1, sh="true")
    assert user.read("out").split() == ["ready", "USR1"]
    assert user.slurm("sacct", "-nPX", "-j", job, "-o", "State,Partition").stdout == "PREEMPTED|spare\n"


def test_a_claim_and_fair_share_outlive_the_scheduler(user):
    cluster = up(user)
    victim = user.submit("--gpus", 8, "--preemptible", sh=f"trap '' TERM; echo ready; {gate('end')}")
    user.await_log(victim, "ready")
    preemptor = user.submit("--gpus", 8, "--project", "heavy", sh=gate("done"))
    kill(cluster["scheduler"]["pid"])
    cluster = user.json("up")
    urgent = user.submit("--gpus", 8, "--priority", 9, sh="true")
    user.touch("end")
    user("wait", "--until", "running", preemptor)
    assert waits(user, urgent)
    user.touch("done")
    user("wait", victim, preemptor, urgent)
    before = user.json("shares")
    kill(cluster["scheduler"]["pid"])
    user("up")
    after = [each["recent_gpu_hours"] for each in user.json("shares")]
    assert after == pytest.approx([each["recent_gpu_hours"] for each in before], rel=0.01)
    assert min(after) > 0


def test_a_gang_stays_in_one_rack_and_a_cpu_job_off_the_free_gpus(user):
    up(user, nodes=6, gpus=4)
    user("node", "label", "node-[0,2,4]", "rack=a")
    user("node", "label", "node-[1,3,5]", "rack=b")
    assert nodes_of(user, hog(user, "--gpus", 3)) == ["node-0"]
    assert nodes_of(user, hog(user, "-N", 3, "--gpus", 4, "--cpus", 4)) == ["node-1", "node-3", "node-5"]
    assert nodes_of(user, hog(user, "--replicas", 6, "--cpus", 4)) == ["node-1"] * 3 + ["node-3"] * 3


def test_usage_equals_the_jobs_own_count_whatever_becomes_of_them(user):
    cluster = up(user, nodes=2)
    user.run("--project", "a", "-N", 2, "--gpus", 3, sh="sleep 1")
    user.run("--project", "a", "--gpus", 1, "--max-restarts", 1, sh="sleep 0.5; [ $MUSTER_ATTEMPT = 1 ]")
    user.run("--project", "b", "--cpus", 5, sh="sleep 0.5")
    running = user.submit("--project", "c", "--gpus", 8, sh=gate("end"))
    user("wait", "--until", "running", running)
    kill(cluster["scheduler"]["pid"])
    user("up")
    start = seconds(user.json("show", running)["attempts"][0]["placed_at"])
    earliest, so_far, latest = time.time(), user.json("usage", "--project", "c")[0]["gpu_hours"], time.time()
    assert earliest - start - 0.01 <= so_far * 3600 / 8 <= latest - start + 0.01
    user.touch("end")
    user("wait", running)
    counted = {project: [0, 0, 0] for project in "abc"}
    for job in (user.json("show", each["id"]) for each in user.json("queue", "--all")):
        sums = counted[job["spec"]["project"]]
        sums[2] += 1
        for attempt in job["attempts"]:
            hours = (seconds(attempt["ended_at"]) - seconds(attempt["placed_at"])) / 3600
            sums[0] += hours * sum(len(replica["gpus"]) for replica in attempt["replicas"])
            sums[1] += hours * sum(replica["cpus"] for replica in attempt["replicas"])
    user("rm", "--all")
    rows = user.json("usage")
    assert [row["project"] for row in rows] == list(counted)
    for row in rows:
        assert [row["gpu_hours"], row["cpu_hours"], row["jobs"]] == pytest.approx(
            counted[row["project"]], rel=0.01
        )
    for period in ["hour", "day", "week", "month", "year"]:
        text = user("usage", "--csv", "--by", period, "--since", "2d", env={"TZ": "IST-5:30"}).stdout
        parts = list(csv.DictReader(text.splitlines()))
        assert list(parts[0]) == [
            period,
            "gpu_hours",
            "cpu_hours",
            "jobs",
            *(f"{part}_gpu_hours" for part in ["running", "starting", "hung", "lost"]),
        ]
        assert sum(int(part["jobs"]) for part in parts) == 4
    assert user("usage").stdout.splitlines()[-1].split()[:4:3] == ["total", "4"]
    assert user.json("usage", "--until", "2h") == user.json("usage", "--user", "nobody") == []
    for wrong in ["--by=day,week", "--by=colour", "--since=soon", "--until=40d", "--by=hour --since=90d"]:
        user("usage", *wrong.split(), status=2)


def test_a_reload_takes_all_of_a_good_configuration_and_nothing_of_a_bad_one(user):
    def reload(config, *options, **more):
        user.write("scheduler.yaml", config)
        return user("admin", "reload", "--json", *options, **more)

    original = "users: {'*': {max_jobs: 1}}\nqueues: {old: {}}"
    up(user, original, nodes=2)
    hog(user)
    stuck, moved = user.submit(sh="true"), user.submit("-p", "old", sh="true")
    good = "users: {'*': {max_jobs: 2}}\nqueues:\n  new:\n    nodes: node-1\n    max_time: 30\n"
    for bad, error in {
        "    max_tiem: 1h": "scheduler.yaml:6: unknown key 'max_tiem'",
        "    default_time: 2h": "scheduler.yaml:3: new: default_time is longer than max_time",
        "    users: []": "scheduler.yaml:6: users: the list is empty",
        "projects: {a: {share: 0}}": "scheduler.yaml:6: share: '0' is not between",
        "projects: [a]": "scheduler.yaml:6: projects: expected up to",
    }.items():
        assert error in reload(good + bad, status=2).stderr
    stranded = f"1 waiting job, such as job {moved}, cannot start under these queues and quotas"
    changes = {"changed": ["queues", "users"], "need_restart": ["node_timeout"], "warnings": [stranded]}
    assert json.loads(reload(good + "node_timeout: 20s", "--check").stdout) == changes
    assert (waits(user, stuck), [each["name"] for each in user.json("queues")]) == (
        "QUOTA",
        ["default", "old"],
    )
    assert json.loads(reload(good + "node_timeout: 20s").stdout) == changes
    user("wait", stuck)
    assert "there is no queue 'old' any more" in user.json("show", moved)["message"]
    assert user.json("update", moved, "--queue", "new")[0]["spec"]["time_limit_s"] == 1800
    user("wait", moved)
    assert nodes_of(user, moved) == ["node-1"]
    assert json.loads(reload(good).stdout) == {"changed": [], "need_restart": [], "warnings": []}
    assert user.slurm("sinfo", "-h", "-o", "%P %l %D").stdout == "default* infinite 2\nnew 30:00 1\n"
    assert "there is no queue 'old'" in user.slurm("sbatch", "-p", "old", "--wrap", "true", status=1).stderr
    up(user, original, nodes=2)
    assert [each["name"] for each in user.json("queues")] == ["default", "old"]


def test_update_changes_only_what_waits(muster, client):
    running = hog(muster, "-N", 4, "--gpus", 4)
    first, second = (muster.submit("-N", 4, "--gpus", 4, sh="true") for _ in "12")
    array = muster.submit("--array", "1-2", "--gpus", 1, sh="true")
    muster("update", second, "--priority", 2)
    assert (waits(muster, first), waits(muster, second)) == ("PRIORITY", "RESOURCES")
    muster.slurm("scontrol", "update", f"JobId={first}", "Priority=3", "TimeLimit=5")
    assert client.job(first).explain()["reason"] == "RESOURCES"
    client.job(first).update(time_limit_s=120, preemptible=True)
    assert muster.json("show", first)["events"][-1]["message"].endswith(
        "priority 3, time limit 2m, preemptible"
    )
    assert "has started" in muster("update", running, "--priority", 1, status=1).stderr
    assert f"change job {array}" in muster("update", f"{array}_1", "--time", "1h", status=1).stderr
    assert "no queue 'nope'" in muster("update", first, "--queue", "nope", status=2).stderr
    assert "--preemptible=false" in muster("update", second, "--preemptible", "false", status=2).stderr
    assert "nothing to change" in muster("update", first, status=2).stderr
    assert len(muster.json("update", "--all", "--time", "7")) == 3
    muster("cancel", running)
    muster("wait", first, second, array)
    assert muster.json("show", f"{array}_2")["spec"]["time_limit_s"] == 420


def test_users_keep_to_their_rights(user):
    def person(name):
        env = {"MUSTER_ADDR": cluster["scheduler"]["url"], "MUSTER_TOKEN": user.token("--user", name)}
        return lambda *args, **options: user(*args, env=env, **options)

    config = "queues: {own: {users: user1, max_priority: 5}}\nprojects: {theirs: {users: user2}}"
    cluster = up(user, config)
    one = person("user1")
    for options, error in {
        "--priority=1": "only an administrator may give a priority above 0",
        "--queue=own --priority=6": "above 5 in queue own",
        "--project=theirs": "user1 is not one of the users of project theirs",
    }.items():
        assert error in one("submit", "--no-sync", *options.split(), "--", "true", status=1).stderr
    assert (
        "not open to user2" in person("user2")("submit", "--no-sync", "-pown", "--", "true", status=1).stderr
    )
    job = one("submit", "--no-sync", "--hold", "-pown", "--priority=5", "--", "true").stdout.strip()
    one("update", job, "--priority", 6, status=1)
    user("update", job, "--priority", 6)
    one("update", job, "--time", 5)
    one("update", job, "--queue", "default", status=1)
    one("admin", "reload", status=1)


def test_two_real_users_who_flood_get_their_shares_and_a_newcomer_is_next(multi_user_cluster):
    lab = multi_user_cluster(1, config="users: {user1: {share: 3}}\n")
    one, two, admin = map(lab.member, ["user1", "user2", "admin1"])
    whole = ["--no-sync", "--exclusive"]
    floods = [one.submit(*whole, "--array", "1-1000", sh="sleep 0.05")]
    floods.append(two.submit(*whole, "--array", "1-1000", sh="sleep 0.1"))
    eventually(lambda: sum(row["jobs"] for row in admin.json("usage")) > 60)
    new = admin.submit(*whole, sh="true")
    admin("wait", new)
    admin("cancel", *floods)
    admin("wait", *floods, status=143)
    hours = {row["user"]: row["cpu_hours"] for row in admin.json("usage")}
    assert hours["user1"] / (hours["user1"] + hours["user2"]) == pytest.approx(0.75, abs=0.05)
    events = {event["kind"]: event["sequence"] for event in admin.json("show", new)["events"]}
    # Those of the one job that ran, at most.
    assert events["PLACED"] - events["SUBMITTED"] < 8


def test_run_times_are_learnt_from_jobs_that_succeed_and_outlast_a_restart(user):
    cluster = up(user)
    alike = ["--gpus", 8, "--time", "2d"]
    user.run(*alike, "--name", "eval-1", sh="true")
    user.run("--gpus", 8, "--time", "3d", "--name", "train-1", sh="false", status=1)
    kill(cluster["scheduler"]["pid"])
    user("up")
    running = hog(user, "--gpus", 8, "--time", "1h")
    train = user.submit("--gpus", 8, "--time", "3d", "--name", "train-2", sh=FOREVER)
    evaluation = user.submit(*alike, "--name", "eval-2", sh="true")
    starts = [seconds(user.json("show", job)["expected_start_at"]) for job in (evaluation, train)]
    assert starts[1] - starts[0] == pytest.approx(60, abs=1)
    assert "is expected to be much shorter" in user("explain", train).stdout
    user("cancel", running)
    user("wait", evaluation)
    user("wait", "--until", "running", train)
