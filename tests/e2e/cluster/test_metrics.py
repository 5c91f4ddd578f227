"""The numbers that any job reports."""

import csv
import math

import pytest
from harness import eventually, gate, kill
from images import make_image


def series(user, job):
    return {each["name"]: [point["value"] for point in each["points"]] for each in user.json("metrics", job)}


def test_the_first_rank_reports_while_it_runs_and_through_restarts(user):
    cluster = user.json("up", "--nodes", 2)
    code = f"""echo rank=$RANK loss=$((3 - MUSTER_ATTEMPT)); echo '{{"val": {{"acc": 0.5}}}}' >&2
        [ $RANK = 1 ] && exit; {gate("go")}; printf loss=nan; [ $MUSTER_ATTEMPT = 1 ]"""
    job = user.submit("--nodes", 2, "--max-restarts", 1, sh=code)
    eventually(lambda: series(user, job) == {"rank": [0], "loss": [3], "val.acc": [0.5]})
    kill(cluster["scheduler"]["pid"])
    user.touch("go")
    user("up")
    user("wait", job)
    assert series(user, job) == {"rank": [0, 0], "loss": [3, None, 2, None], "val.acc": [0.5, 0.5]}
    assert user.json("show", job)["metrics"][1].items() >= {"min": 2, "max": 3, "latest": None}.items()
    assert "loss not finite 2 3 4" in " ".join(user("show", job).stdout.split())
    rows = csv.DictReader(user("metrics", "--csv", job, "loss").stdout.splitlines())
    assert [row["step"] + row["value"] + row["attempt"] for row in rows] == ["130", "20", "321", "41"]
    assert "has reported no 'los'" in user("metrics", job, "los", status=1).stderr


def test_a_leader_reports_whatever_its_rank_and_patterns_are_the_users(muster):
    spec = r"""
metrics_pattern: 'Loss: (?P<loss>\S+)'
roles:
- {name: ps, service: true, command: 'echo Loss: 1; sleep 600'}
- {name: chief, leader: true, command: 'echo Loss: 2e-3 other=3'}
"""
    muster("run", muster.write("job.yaml", spec))
    assert series(muster, 1) == {"loss": [0.002]}
    refused = muster("submit", "--metrics-pattern", "(", "--", "true", status=2)
    assert "is no regular expression" in refused.stderr


def test_a_file_is_followed_when_it_grows_or_is_replaced(muster):
    muster.write("m.1", "stale=1\n")
    code = f"""echo printed=1; echo a=1 >> m.1; {gate("go")}
        printf '{{\\n  "a": 2,\\n  "b": 3\\n}}' > new; mv new $MUSTER_METRICS_FILE"""
    job = muster.submit("--metrics-file", "m.%j", sh=code)
    eventually(lambda: series(muster, job) == {"a": [1]})
    muster.touch("go")
    muster("wait", job)
    assert series(muster, job) == {"a": [1, 2], "b": [3]}
    assert muster.log(job, "--raw") == ["printed=1"]
    assert "No such file" in muster.run("--metrics-file", "never", sh="true").stdout
    assert "is no regular file" in muster.run("--metrics-file", "pipe", sh="mkfifo pipe").stdout


def test_a_file_is_read_inside_the_container_and_with_its_users_rights(multi_user_cluster):
    lab = multi_user_cluster(1)
    member = lab.member("user1")
    image = make_image(lab.srv / "image.tar", Env=["PATH=/bin"])
    member.run(
        "--image",
        f"/srv/{image.name}",
        "--metrics-file",
        "/tmp/m",
        sh="echo a=1 > /tmp/n; ln -s /tmp/n /tmp/m",
    )
    assert series(member, 1) == {"a": [1]}
    (lab.srv / "private").touch(0o600)
    (lab.srv / "private").write_text("secret=1\n")
    assert "Permission denied" in member.run("--metrics-file", "link", sh="ln -s /srv/private link").stdout
    assert series(member, 2) == {}
    other = lab.member("user2")
    assert "is user1's" in other("metrics", 1, status=1).stderr
    assert other.json("show", 1)["metrics"] == []


def test_what_a_quota_cuts_from_the_log_still_counts(user):
    user("up", "--config", user.write("s.yaml", "log_quota: 16M"))
    code = f"""noise() {{ yes no numbers here | head -c $1; echo; }}
        noise 9000000; echo loss=1; noise 6500000; {gate("go")}; noise 2500000; echo loss=2"""
    job = user.submit(sh=code)
    # Nobody has asked for them. With so small a quota, the cut could overtake the reader.
    eventually(lambda: any(b"loss" in path.read_bytes() for path in user.dir.glob(f"*/logs/{job}/metrics")))
    user.touch("go")
    user("wait", job)
    user("down")
    user("up")
    assert "loss=1" not in user("logs", job, "--grep", "loss=").stdout
    assert series(user, job) == {"loss": [1, 2]}


def test_a_function_reports_without_the_sdk_on_the_node(client):
    def train():
        import muster

        print("half a line", end="")
        for step in range(3000):
            muster.report({"val loss": 1 / (step + 1)}, diverged=math.inf)

    metrics = client.submit(train).wait(check=True).metrics()
    loss = metrics["val loss"]
    assert (loss.count, loss.max, loss.latest, loss.steps[-1]) == (3000, 1, 1 / 3000, 3000)
    assert loss.values == [1 / step for step in loss.steps]
    assert metrics["diverged"].latest == pytest.approx(math.nan, nan_ok=True)
