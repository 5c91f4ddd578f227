"""What any release has stored must open whole. tools/make_fixture.py made these."""

import json
import os
import shutil
import subprocess

import pytest
from harness import ROOT, eventually
from pulling import pulled, said

FIXTURES = ROOT / "tests" / "fixtures"


def assert_includes(actual, expected, path):
    """A later release may add keys. A node's version, confinement and address are those of its agent now."""
    if isinstance(expected, dict):
        for key in expected.keys() - (
            {"version", "confined", "address"} if path.startswith("nodes") else set()
        ):
            assert_includes(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_includes(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", ["format-1"])
def test_it_opens_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    identity = (user.dir / "node-0" / "identity.yaml").read_text()
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    assert (user.dir / "node-0" / "identity.yaml").read_text() == identity
    # Its end and its output were only in its supervisor's files.
    user("wait", 4, status=7)
    assert user.log(4) == ["[node-0] unreported"]
    for command, expected in json.loads((FIXTURES / f"{name}.json").read_text()).items():
        assert_includes(user.json(*command.split()), expected, command)
    assert "a different request" in user("submit", "--request-key", "key", "--", "true", status=1).stderr
    assert user.submit(sh="true") == "5"
    # Its jobs are root's, and an agent runs only its own user's.
    if os.geteuid() == 0:
        user("release", "held")
        assert user.log("held", "-f") == ["[node-0] script with its environment"]


@pytest.mark.parametrize("name", ["blobs-1"])
def test_blobs_kept_files_and_secrets_open_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    user("pull", 1, "got")
    user("pull", 1, "got", "--checkpoint")
    got = {path.name: path.read_bytes() for path in (user.home / "got").rglob("*") if path.is_file()}
    assert got == {"small": b"stored\n", "link": b"stored\n", "large": bytes(3 << 20), "step": b"7\n"}
    assert (user.home / "got" / "link").is_symlink()
    if os.geteuid() == 0:
        user("release", 2)
        assert user.log(2, "-f") == ["[node-0] from the snapshot 7 a secret"]


@pytest.mark.parametrize("name", ["saves-2"])
def test_workspaces_open_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    assert pulled(user, 1) == {"out/metrics": b"0\n", "out/metrics.node-1": b"1\n", "link": b"0\n"}
    assert pulled(user, 2) == {"model.pt": b"whole\n"}
    assert pulled(user, 2, "--unfinished") == {"model.pt": b"ha\n"}
    # It is over the quota, and only on its node.
    assert pulled(user, 3)["large"] == (b"muster\n" * 300000)[:2000000]
    if os.geteuid() == 0:
        user("release", 4)
        assert said(user("logs", 4, "-f")) == ["code link model.pt out whole 0"]


@pytest.mark.parametrize("name", ["steps-1"])
def test_steps_arrays_and_dependencies_open_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    user("wait", 1, status=2)
    assert user.log(1) == ["[1_1 node-0] 1_1", "[1_3 node-0] 1_3"]
    # The end of its last step was only in a supervisor's files.
    user("wait", 5, status=6)
    assert [step["exit_code"] for step in user.json("show", 5)["steps"]] == [0, 6]
    assert user("logs", 5, "--step", 2, "--raw").stdout == "early\nlate\n"
    if os.geteuid() == 0:
        user("release", 4)
        assert user("logs", "4_1", "-f", "--raw").stdout == "its environment\n"
        eventually(lambda: user.json("show", 4)["reason"] == "DEPENDENCY_FAILED")


@pytest.mark.parametrize("name", ["tuning-1"])
def test_experiments_and_metrics_open_whole(user, name):
    def outcomes(experiment):
        user("tune", "wait", experiment)
        trials = json.loads(user("tune", "show", "--json", experiment).stdout)["trials"]
        return [(trial["parameters"]["x"], trial["state"], trial["score"]) for trial in trials]

    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    # The first was cut out of the log.
    assert {each["name"]: each["latest"] for each in user.json("metrics", 1)} == {"middle": 1, "end": 2}
    if os.geteuid() == 0:
        assert outcomes("ended") == [(2, "SUCCEEDED", 2), (9, "EARLY_STOPPED", 9)]
        # Its second trial's score was only in a supervisor's files, and its third had not started.
        assert outcomes("running") == [(1, "SUCCEEDED", 1), (2, "SUCCEEDED", 2), (9, "SUCCEEDED", 9)]


@pytest.mark.parametrize("name", ["sharing-1"])
def test_usage_and_claims_open_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    [past] = user.json("usage", "--project", "past", "--since", "2026-01-01")
    assert (past["jobs"], round(past["gpu_hours"], 3)) == (1, 0.001)
    user("wait", 2, 3, 4, status=None)
    victim, preemptor, urgent = (user.json("show", job)["attempts"] for job in (2, 3, 4))
    assert victim[0]["reason"] == "PREEMPTED"
    assert preemptor[0]["placed_at"] < urgent[0]["placed_at"]


@pytest.mark.parametrize("name", ["backup-2"])
@pytest.mark.parametrize("is_lost", [False, True], ids=["in place", "from its backup"])
def test_logs_with_checksums_and_whole_backups_open_whole(user, name, is_lost):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    if is_lost:
        shutil.rmtree(user.dir / "scheduler")
        user("admin", "restore", user.dir / "backups")
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    assert (pulled(user, 1), pulled(user, 1, "--code")) == ({"model.pt": b"whole\n"}, {"code": b"code\n"})
    assert user.log(1, "--raw") == ["loss=0.5"]
    # It came after the backup. Its end and its output were only in its supervisor's files.
    eventually(lambda: len(user.json("queue", "--all")) == 2)
    user("wait", 2, status=7)
    assert user.log(2, "--raw") == ["unreported"]
    user("admin", "check")


@pytest.mark.parametrize("name", ["sealed-3"])
@pytest.mark.parametrize("is_lost", [False, True], ids=["in place", "from its backup"])
def test_encrypted_records_and_their_key_open_whole(user, name, is_lost):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    if is_lost:
        shutil.rmtree(user.dir / "scheduler")
        user("admin", "restore", user.dir / "backups", "--passphrase-file", user.write("key", "open sesame"))
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    eventually(lambda: len(user.json("queue", "--all")) == 2)
    user("wait", 2, status=7)
    assert user.log(2, "--raw") == ["its environment"]
    assert [each["name"] for each in user.query("reserve", "list")] == ["window"]
    assert ("visitor", "left") in [
        (each["name"], each["reason"]) for each in user.query("admin", "user", "list")
    ]
    assert "user.disable" in user("admin", "audit").stdout
    if os.geteuid() == 0:
        user("reserve", "rm", "window")
        user("release", 1)
        assert user.log(1, "-f", "--raw") == ["a secret and its environment"]


def test_a_migrated_store_keeps_no_secret_in_the_clear(user):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / "blobs-1.tar.gz"], cwd=user.home, check=True)

    def is_in_the_store():
        return any(b"a secret" in path.read_bytes() for path in (user.dir / "scheduler" / "store").iterdir())

    assert is_in_the_store()
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    user("down")
    assert not is_in_the_store()


@pytest.mark.parametrize("name", ["stores-2"])
def test_a_file_store_data_sets_and_copies_on_nodes_open_whole(peer_hosts, tmp_path, name):
    subprocess.run(
        ["tar", "-xzf", FIXTURES / f"{name}.tar.gz", "--strip-components=1"], cwd=tmp_path, check=True
    )
    user = peer_hosts(2, "file_store: $DIR/store\nkeep_jobs_for: 3650d").user
    assert pulled(user, 1) == {str(number + 1): b"same\n" for number in range(2500)}
    assert pulled(user, 2) == {"model": b"".join(b"%d\n" % number * (1 << 20) for number in range(1, 6))}
    assert said(user.run("--data", "data:words", sh="cat $MUSTER_DATA_WORDS")) == ["a data set"]
    user("admin", "check")


@pytest.mark.parametrize("name", ["members-1"])
def test_members_and_the_log_in_etcd_open_whole(user, name):
    subprocess.run(["tar", "--no-same-owner", "-xzf", FIXTURES / f"{name}.tar.gz"], cwd=user.home, check=True)
    user("up", "--config", user.write("scheduler.yaml", "keep_jobs_for: 3650d"))
    for standby in ["scheduler-1", "scheduler-2"]:
        user("admin", "standby", "list", "--wait", "3m")
        user("admin", "failover", standby)
        assert (user.log(1, "--raw"), user.json("show", "late")["reason"]) == (["on all three"], "HELD")
        assert "new copy of the store" not in (user.dir / f"{standby}.log").read_text()
