"""`muster up` and `muster down`."""

import os

from harness import FOREVER, User, is_alive, kill, processes_of


def test_down_stops_everything_and_up_brings_the_records_back(user):
    cluster = user.json("up", "--nodes", 2, "--cpus", 3, "--mem", "1T", "--gpus", 9)
    assert cluster["scheduler"]["url"].startswith("https://127.0.0.1:")
    job = user.submit("--nodes", 2, sh=f"echo up; {FOREVER}")
    user.await_log(job, "up", 2)
    kill(cluster["scheduler"]["pid"])
    assert user.json("down")["cancelled_jobs"] == [job]
    assert processes_of(user.dir) == {}
    user("up")
    assert (user.json("show", job)["state"], len(user.log(job))) == ("CANCELLED", 2)
    nodes = user.json("nodes")
    assert [(n["name"], n["state"], n["cpus"], n["memory_mib"]) for n in nodes] == [
        (f"node-{i}", "READY", 3, 1 << 20) for i in (0, 1)
    ]
    assert nodes[1]["gpus"][8]["simulated"]


def test_the_cluster_grows_and_shrinks_but_not_under_a_job(user):
    user("up", "--nodes", 3)
    job = user.submit("--nodes", 3, sh=FOREVER)
    assert "still holds job 1" in user("up", "--nodes", 1, status=1).stderr
    user("rm", job)
    for count in (1, 4):
        user("up", "--nodes", count)
        assert [node["state"] for node in user.json("nodes")] == ["READY"] * count


def test_up_sets_the_context_and_two_at_once_make_one_cluster(user):
    outputs = [child.communicate()[0] for child in [user.start("up", "--json") for _ in range(2)]]
    assert outputs[0] == outputs[1] != b""
    assert len(user.json("nodes", env={"MUSTER_DIR": None})) == 1


def test_a_bad_configuration_changes_nothing(user):
    scheduler = user.json("up")["scheduler"]["pid"]
    path = user.write("bad.yaml", "# comment\r\nnode_timeot: 5s\r\n")
    assert user("up", "--config", path, status=2).stderr == (
        f"error: {path}:2: unknown key 'node_timeot'\nhint: did you mean 'node_timeout'?\n"
    )
    assert is_alive(scheduler)
    assert user.json("up")["scheduler"]["pid"] == scheduler


def test_a_long_and_odd_directory_works(tmp_path):
    home = tmp_path / ("a b'c\"$é#: " * 12)
    home.mkdir()
    user = User(home)
    user("up")
    assert user.run(sh="pwd").stdout == f"[node-0] {home}\n"
    user.leave()


def test_a_cluster_needs_no_root_and_serves_only_its_owner(unprivileged):
    unprivileged("up", "--nodes", 2)
    owner = unprivileged.home.stat().st_uid
    assert owner != 0
    assert unprivileged.run("--nodes", 2, sh="id -u").stdout.count(f"] {owner}\n") == 2
    if os.geteuid() == 0:
        assert "serves only 54321" in User(unprivileged.home)("queue", status=1).stderr
