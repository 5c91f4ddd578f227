"""Files between nodes: second copies of saves, and what a gang fetches together."""

import hashlib
import json
import os
import re
import signal
import socket
import struct

import pytest
from harness import FOREVER, eventually, gate
from images import make_image, make_wheel
from muster import _wire
from peer_hosts import HEAD, bucket_config
from pulling import output, pulled

SIZE = 24 << 20
# The bucket does not exist, so saves stay on nodes.
NO_STORE = bucket_config() + "node_timeout: 2s\n"
WRITE = f"head -c {SIZE} /dev/urandom > model"
SAVES_OR_RESUMES = f"""cd $PLACE
    if [ -e model ]; then echo resumed $(sha256sum < model); exit; fi
    {WRITE}; muster checkpoint && echo saved $(sha256sum < model); {FOREVER}"""
# In one write, as the ranks' raw output is interleaved.
PRINTS_VERSION = "echo $(python -c 'import tool; print(tool.VERSION)')"

in_each_place = pytest.mark.parametrize(
    "place", [".", "/run/muster-job/checkpoint", "/run/muster-job/output"]
)


def digest_of_model(user, job, place):
    return hashlib.sha256(
        pulled(user, job, *(["--checkpoint"] if "checkpoint" in place else []))["model"]
    ).hexdigest()


def word_after(user, job, word):
    user.await_log(job, word)
    return next(line.split()[1] for line in user.log(job, "--raw") if line.startswith(word))


def holders(user, job):
    entry = next((each for each in user.json("storage")["jobs"] if each["id"] == job), None)
    return set() if entry is None or entry["lacks_second_copy"] else set(entry["nodes"])


@in_each_place
def test_a_save_outlives_its_node_and_a_lost_copy_is_made_again(peer_hosts, place):
    hosts = peer_hosts(4, NO_STORE)
    user = hosts.user
    job = user.submit("-e", f"PLACE={place}", sh=SAVES_OR_RESUMES)
    digest = word_after(user, job, "saved")
    assert hosts.traffic("scheduler")[0] < SIZE / 8
    own = user.json("show", job)["replicas"][0]["node"]
    [second] = holders(user, job) - {own}
    assert second in user("show", job).stdout
    hosts.destroy(second)
    eventually(lambda: len(holders(user, job) - {second}) == 2)
    hosts.kill("scheduler")
    hosts.start("scheduler")
    hosts.destroy(own)
    assert word_after(user, job, "resumed") == digest
    assert digest_of_model(user, job, place) == digest
    assert "the file store" in user("doctor", status=None).stdout


def test_a_job_that_inherited_files_keeps_its_own_save_while_that_drains(peer_hosts):
    user = peer_hosts(2, NO_STORE).user
    user.run(sh=f"{WRITE}; mv model base")
    job = user.submit(
        "--dependency", "afterok:1", "-e", "PLACE=.", sh=f"[ -s base ] || exit 1; {SAVES_OR_RESUMES}"
    )
    digest = word_after(user, job, "saved")
    user("requeue", job)
    assert word_after(user, job, "resumed") == digest
    user("wait", job)
    assert output(user, "--resume-from", job, sh="sha256sum < model") == [f"{digest}  -"]


def test_a_save_of_thousands_of_blobs_passes_the_scheduler_by(peer_hosts):
    hosts = peer_hosts(2, NO_STORE)
    hosts.user.run(sh=f"head -c {SIZE} /dev/urandom | split -a4 -b8k")
    assert hosts.traffic("scheduler")[0] < SIZE / 8
    assert sum(map(len, pulled(hosts.user, 1).values())) == SIZE


def test_a_restart_takes_what_is_on_its_own_disk(peer_hosts):
    hosts = peer_hosts(2)
    user = hosts.user
    job = user.submit("--nodelist", "h0", "-e", "PLACE=.", sh=SAVES_OR_RESUMES)
    digest = word_after(user, job, "saved")
    eventually(lambda: not user.json("show", job)["files"]["draining_from"])
    eventually(lambda: not any(hosts.dir.glob("h*/copies/*")))
    received = hosts.traffic("h0")[0]
    user("requeue", job)
    assert word_after(user, job, "resumed") == digest
    assert hosts.traffic("h0")[0] - received < SIZE / 8
    for host in hosts.hosts:
        hosts.destroy(host)
    assert digest_of_model(user, job, ".") == digest


@in_each_place
def test_with_both_copies_lost_a_job_goes_back_to_the_stored_save_and_says_so(peer_hosts, place):
    hosts = peer_hosts(3, "node_timeout: 2s")
    user = hosts.user
    go = user.outside("go")
    job = user.submit(
        sh=f"""cd {place}
        if [ -e model ]; then echo resumed $(cat step) $(wc -c < model); exit; fi
        {WRITE}; echo 1 > step; muster checkpoint; echo first; {gate(go)}
        {WRITE}; echo 2 > step; muster checkpoint; echo second; {FOREVER}"""
    )
    user.await_log(job, "first")
    eventually(lambda: not user.json("show", job)["files"]["draining_from"])
    hosts.store_files_in(bucket_config())
    user("admin", "reload")
    go.touch()
    user.await_log(job, "second")
    for host in holders(user, job):
        hosts.destroy(host)
    user.await_log(job, f"resumed 1 {SIZE}")
    assert "the last save that reached the file store" in user("logs", job).stdout


def test_a_drain_waits_for_a_nodes_only_copies(peer_hosts):
    hosts = peer_hosts(2, NO_STORE)
    user = hosts.user
    user.run(sh=WRITE)
    assert holders(user, "1") == {"h0", "h1"}
    hosts.destroy("h1")
    eventually(lambda: "no second copy" in user("storage").stdout)
    user("node", "drain", "h0")

    def state():
        return next(node["state"] for node in user.json("nodes") if node["name"] == "h0")

    eventually(lambda: state() == "DRAINING")
    assert "only cop" in user("node", "remove", "h0", status=1).stderr
    hosts.store_files_in("")
    user("admin", "move-files")
    eventually(lambda: state() == "DRAINED")
    hosts.destroy("h0")
    assert len(pulled(user, 1)["model"]) == SIZE


def test_a_check_counts_a_lost_save_once(peer_hosts):
    hosts = peer_hosts(2, NO_STORE)
    hosts.user.run(sh=WRITE)
    for host in hosts.hosts:
        hosts.destroy(host)
    problems = eventually(
        lambda: json.loads(hosts.user("admin", "check", "--json", status=None).stdout)["problems"]
    )
    assert [problem["jobs"] for problem in problems] == [["1"]]
    assert "only on nodes that are down or gone" in problems[0]["message"]


def test_where_nodes_cannot_reach_each_other_files_go_through_the_scheduler(peer_hosts):
    hosts = peer_hosts(2)
    user = hosts.user
    hosts.isolate()
    user.run(sh=WRITE)
    assert user.json("show", 1)["files"]["draining_from"] == []
    assert len(pulled(user, 1)["model"]) == SIZE
    assert output(user, "--data", "job:1", sh="wc -c < $MUSTER_DATA_JOB_1/model") == [str(SIZE)]


def test_the_origin_sends_a_gang_one_copy_and_a_damaged_or_frozen_peer_costs_a_retry(peer_hosts):
    hosts = peer_hosts(4, "node_timeout: 5m")
    user = hosts.user
    content = os.urandom(SIZE)
    hosts.dir.joinpath("data").write_bytes(content)
    for number in range(1500):
        user.write(f"small/{number}", os.urandom(4096))
    options = ["-N4", "--cpus", 8, "--data", hosts.dir / "data", "--data", "small"]
    sh = "sha256sum < $MUSTER_DATA_DATA; cat small/* | wc -c"
    expected = sorted([f"{hashlib.sha256(content).hexdigest()}  -", str(1500 * 4096)] * 4)
    assert sorted(output(user, *options, sh=sh)) == expected
    assert hosts.traffic("scheduler")[1] < 1.2 * (SIZE + 1500 * 4096)
    for path in hosts.dir.glob("h1/blobs/*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    for path in hosts.cache("h0").glob("*/set-*/files/*"):
        path.unlink()
    assert sorted(output(user, *options, sh=sh)) == expected
    assert "than from h1: it sent a damaged blob" in (hosts.dir / "h0.log").read_text()

    hosts.dir.joinpath("data").write_bytes(content[::-1])
    hosts.shape(1, ["h3"])
    job = user.submit("-N4", "--cpus", 8, "--data", hosts.dir / "data", sh="true")
    eventually(
        lambda: all(len(list(hosts.cache(host).glob("*/set-*/built"))) == 3 for host in ["h0", "h1", "h2"])
    )
    hosts.shape(1000, ["h3"])
    user("wait", job)


def test_a_save_finds_another_second_node_if_one_is_frozen(peer_hosts):
    hosts = peer_hosts(3, NO_STORE.replace("2s", "5m"))
    hosts.daemons["h1"].send_signal(signal.SIGSTOP)
    hosts.user.run("--nodelist", "h0", sh=WRITE)
    assert holders(hosts.user, "1") == {"h0", "h2"}


def test_an_agent_gives_no_blob_without_a_ticket(peer_hosts, monkeypatch):
    hosts = peer_hosts(2, NO_STORE)
    hosts.user.run(sh=WRITE)
    name = next(hosts.dir.glob("h0/blobs/root/*")).name.encode()
    grant = _wire.encode(1, b"root") + _wire.encode(2, name) + _wire.encode(3, 1 << 60)
    monkeypatch.chdir(hosts.dir / "h0")
    for ticket in [b"", _wire.encode(1, _wire.encode(1, grant) + _wire.encode(2, b"made up"))]:
        request = ticket + _wire.encode(2, name) + b"\x20\x00"
        with socket.socket(socket.AF_UNIX) as link:
            link.connect("blobs.sock")
            link.sendall(struct.pack(">I", len(request)) + request)
            assert link.makefile("rb").read()[4:] == _wire.encode(
                2, b"the ticket is not from this cluster's scheduler"
            )


def test_a_gang_pulls_its_image_once(peer_hosts):
    hosts = peer_hosts(3)
    user = hosts.user
    hosts.start_registry()
    image = hosts.push_image(make_image(user.outside("image.tar"), python=True), "train:v1")
    user.run("--nodelist", "h0", "--image", image, sh="true")
    one_copy = hosts.traffic("scheduler")[1]
    assert (
        output(user, "-N3", "--cpus", 8, "--image", image, sh="cat /app/private/note")
        == ["from the image"] * 3
    )
    assert hosts.traffic("scheduler")[1] < 1.2 * one_copy
    # The layer is the same, and the tag now names another image.
    hosts.push_image(make_image(user.outside("image.tar"), python=True, Env=["VERSION=2"]), "train:v1")
    received = hosts.traffic("h2")[0]
    assert output(user, "-N3", "--cpus", 8, "--image", image, sh="echo $VERSION") == ["2"] * 3
    assert hosts.traffic("h2")[0] - received < one_copy / 8
    hosts.stop_server("registry")
    assert output(user, "--nodelist", "h2", "--image", image, sh="echo $VERSION") == ["2"]
    digests = [user.json("show", job)["provenance"]["image_digest"] for job in [1, 2, 3, 4]]
    assert digests[0] == digests[1] != digests[2] == digests[3]


@pytest.fixture
def with_index(peer_hosts):
    hosts = peer_hosts(3)
    make_wheel(hosts.dir / "wheels", "tool", {"tool.py": "VERSION = 1"})
    hosts.serve(
        "index", ["python3", "-um", "http.server", "--bind", HEAD, "--directory", "wheels", "8000"], 8000
    )
    hosts.user.write(
        "requirements.txt", f"--no-index\n--trusted-host {HEAD}\n--find-links http://{HEAD}:8000/\ntool\n"
    )
    return hosts


def tool_versions(user, *options):
    sh = "python -c 'import tool; print(tool.VERSION)'; pip --version > /dev/null"
    return output(user, "--cpus", 8, "--requirements", "requirements.txt", *options, sh=sh)


def test_a_gang_builds_its_environment_once(with_index):
    assert tool_versions(with_index.user, "-N3") == ["1"] * 3
    assert len(re.findall(r"GET /tool\S+whl", (with_index.dir / "index.out").read_text())) == 1


@pytest.mark.parametrize("what", ["image", "requirements.txt", "pyproject.toml"])
def test_a_download_is_passed_on_while_it_is_under_way(with_index, what):
    hosts, user = with_index, with_index.user
    content = os.urandom(SIZE)
    if what == "image":
        hosts.start_registry()
        archive = make_image(user.outside("image.tar"), files={"library": content})
        options, path = ["--image", hosts.push_image(archive, "train")], "/library"
    else:
        make_wheel(hosts.dir / "wheels", "tool", {"library": content}, version="2.0")
        options, path = ["--requirements", what], "$VIRTUAL_ENV/lib/*/site-packages/library"
        project = '[project]\nname = "a"\nversion = "1"\ndependencies = ["tool"]\n'
        user.write(
            "pyproject.toml", f'{project}[tool.uv]\nno-index = true\nfind-links = ["http://{HEAD}:8000/"]'
        )
    hosts.shape(20, ["scheduler"])
    job = user.submit("-N3", "--cpus", 8, *options, sh=f"sha256sum < $(echo {path})")
    eventually(lambda: hosts.traffic("scheduler")[1] > SIZE / 2)
    # The rest would now take longer than the test waits.
    hosts.shape(0.2, ["scheduler"])
    eventually(lambda: all(hosts.traffic(host)[0] > SIZE / 4 for host in hosts.hosts))
    hosts.shape(1000, ["scheduler"])
    user("wait", job)
    assert user.log(job, "--raw") == [f"{hashlib.sha256(content).hexdigest()}  -"] * 3
    assert all(hosts.traffic(host)[0] < 1.5 * SIZE for host in hosts.hosts)


def test_ranks_have_the_same_packages_whatever_their_nodes_had(with_index):
    user = with_index.user
    assert tool_versions(user, "--nodelist", "h0") == ["1"]
    make_wheel(with_index.dir / "wheels", "tool", {"tool.py": "VERSION = 2"}, version="2.0")
    assert tool_versions(user, "--nodelist", "h1") == ["2"]
    assert len(set(tool_versions(user, "-N3"))) == 1


def test_ranks_have_the_same_packages_although_the_scheduler_restarts_during_the_build(with_index):
    hosts, user = with_index, with_index.user
    wheels = hosts.dir / "wheels"
    make_wheel(wheels, "tool", {"tool.py": "VERSION = 2", "library": os.urandom(SIZE)}, version="2.0")
    hosts.shape(2, ["scheduler"])
    job = user.submit("-N3", "--cpus", 8, "--requirements", "requirements.txt", sh=PRINTS_VERSION)
    eventually(lambda: "GET /tool-2.0" in (hosts.dir / "index.out").read_text())
    make_wheel(wheels, "tool", {"tool.py": "VERSION = 3"}, version="3.0")
    # The leader's node is the last to come back.
    leader = eventually(lambda: [host for host in hosts.hosts if hosts.traffic(host)[0] > 1 << 19])[0]
    hosts.kill(leader)
    hosts.kill("scheduler")
    hosts.start("scheduler")
    eventually(lambda: hosts.traffic(leader)[0] > 3 << 19)
    hosts.start(leader)
    hosts.shape(1000, ["scheduler"])
    user("wait", job)
    assert user.log(job, "--raw") == ["2"] * 3


def test_what_a_job_installs_does_not_reach_later_jobs(with_index):
    hosts, user = with_index, with_index.user
    make_wheel(hosts.dir / "wheels", "tool", {"tool.py": "VERSION = 2"}, version="2.0")
    user.write("newest.txt", user.read("requirements.txt"))
    user.write("requirements.txt", user.read("newest.txt").replace("tool", "tool==1.0"))
    upgrade = "pip install -qUr newest.txt && echo upgraded"
    assert tool_versions(user, "-N3") == ["1"] * 3
    # Without its overlay, a job changes the cached environment itself.
    bare = f"cd /; umount -l $VIRTUAL_ENV; cd -; {upgrade}"
    user.run("--nodelist", "h1", "--requirements", "requirements.txt", sh=bare)
    running = user.submit(
        "--nodelist", "h0", "--cpus", 1, "--requirements", "requirements.txt", sh=f"{upgrade}; {FOREVER}"
    )
    user.await_log(running, "upgraded")
    job = user.submit(
        "-N3",
        "--cpus",
        7,
        "--requirements",
        "requirements.txt",
        sh=PRINTS_VERSION,
    )
    user("wait", job)
    lines = user.log(job, "--raw")
    assert [line for line in lines if line.isdigit()] == ["1"] * 3
    assert "an earlier job has changed the cached Python environment" in user("logs", job).stdout
