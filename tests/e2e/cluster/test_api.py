"""The HTTP API, as a client in another language or a stranger meets it."""

import json
import random
import socket
from urllib.parse import urlparse

import pytest
from harness import User, eventually
from raw_api import call, connect, connect_tls, job_request


def test_a_job_can_be_submitted_and_watched_in_json(muster):
    watcher = connect(muster)
    after = call(watcher, "GetCluster")[1]["last_event"]
    watcher.request("POST", "/api/v1/Watch", json.dumps({"after": after, "jobs": ["2"], "wait_ms": 60000}))
    for expected in ("1", "2"):
        assert call(connect(muster), "SubmitJob", job_request())[1]["job"]["id"] == expected
    news = json.load(watcher.getresponse())
    events = news["events"]
    while events[-1]["kind"] != "ENDED":
        news = call(watcher, "Watch", {"after": news["next"], "jobs": ["2"], "wait_ms": 60000})[1]
        events += news["events"]
    assert events == muster.json("show", 2)["events"]
    assert events[-1]["state"] == "SUCCEEDED"
    assert call(watcher, "Watch", {"after": 10**9})[1]["missed"]


def test_listings_come_in_pages(muster):
    connection = connect(muster)
    request = job_request(gpus=99)
    request["spec"]["wait_for_nodes"] = True
    for _ in range(1003):
        assert call(connection, "SubmitJob", request)[0] == 200
    page = call(connection, "ListJobs", {"page_size": 2, "page_token": "5"})[1]
    assert ([job["id"] for job in page["jobs"]], page["next_page_token"]) == (["6", "7"], "7")
    brief = call(connection, "ListJobs", {"page_size": 2, "page_token": "5", "brief": True})[1]
    assert (brief["jobs"], brief["next_page_token"]) == ([], "7")
    assert [(line["id"], line["gpus"], line["reason"]) for line in brief["lines"]] == [
        (job["id"], 99, job["reason"]) for job in page["jobs"]
    ]
    assert len(muster("queue").stdout.splitlines()) == 1 + 1003


@pytest.mark.parametrize(
    ("method", "body", "status", "words"),
    [
        ("SubmitJob", "{", 400, "JSON"),
        ("SubmitJob", '{"spek": {}}', 400, "spek"),
        ("SubmitJob", "[" * 100_000, 400, "JSON"),
        ("SubmitJob", b'{"spec": {"name": "\xff"}}', 400, "JSON"),
        ("SubmitJob", "{}", 400, "no role"),
        ("SubmitJob", job_request(replicas=2**32 - 1), 400, "over the limit"),
        ("SubmitJob", job_request(command=["a\0b"]), 400, "NUL"),
        ("SubmitJob", job_request(name="../x"), 400, "not a valid name"),
        ("SubmitJob", job_request(runtime="nope"), 400, "no runtime"),
        ("SubmitJob", "x" * (5 << 20), 413, "over 4 MiB"),
        ("GetJob", {"job": "9" * 30}, 404, "no job"),
        ("ListJobs", {"page_token": "x"}, 400, "page token"),
        ("Watch", {"jobs": [""]}, 400, "not a job id"),
        ("JoinNode", {"node": "n", "public_key_pem": "x"}, 400, "public key"),
        ("Nope", "{}", 404, "nothing at"),
        ("/" + "x" * 20_000, "{}", 413, "header"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_request_is_refused_and_harms_nothing(muster, method, body, status, words):
    answer = call(connect(muster), method, body)
    assert answer[0] == status
    assert words in answer[1]["message"]
    assert muster.submit(sh="true") == "1"


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_an_option_of_a_later_release_is_refused(muster, depth):
    # Field 1000, in the request, its spec or a role of that.
    body = b"\xc0\x3e\x01"
    for field in [1, 13][:depth][::-1]:
        body = bytes([field << 3 | 2, len(body)]) + body
    connection = connect(muster)
    connection.request("POST", "/api/v1/SubmitJob", body, {"Content-Type": "application/x-protobuf"})
    assert b"upgrade the scheduler first" in connection.getresponse().read()


def test_noise_harms_nothing(muster):
    noise = random.Random(1)
    port = urlparse(muster.cluster["scheduler"]["url"]).port
    for _ in range(50):
        with connect(muster).sock as local, socket.create_connection(("127.0.0.1", port)) as remote:
            local.sendall(noise.randbytes(200) + b"\r\n\r\n")
            remote.sendall(noise.randbytes(200))
            assert local.recv(100).startswith(b"HTTP/1.1 400")
        connection = connect(muster)
        connection.request(
            "POST", "/api/v1/SubmitJob", noise.randbytes(20), {"Content-Type": "application/x-protobuf"}
        )
        assert connection.getresponse().status == 400
    assert muster.submit(sh="true") == "1"


def test_the_tls_port_serves_nobody_without_the_right_token(muster):
    token, joining, brief = muster.token(), muster.token("--join"), muster.token("--ttl", "1s")
    assert call(connect_tls(muster), "ListJobs", token=token)[0] == 200
    assert call(connect_tls(muster), "ListJobs")[0] == 401
    assert call(connect_tls(muster), "ListJobs", token=token[:-4] + "zzzz")[0] == 401
    assert call(connect_tls(muster), "CreateToken", token=joining)[0] == 403
    assert call(connect_tls(muster), "/agent/control", token=token)[0] == 401
    eventually(lambda: "expired" in call(connect_tls(muster), "ListJobs", token=brief)[1].get("message", ""))
    stored = b"".join(path.read_bytes() for path in (muster.dir / "scheduler" / "store").iterdir())
    assert token.split("_")[2].encode() not in stored


def test_the_command_works_over_tls_and_trusts_only_its_own_cluster(muster, tmp_path_factory):
    remote = {
        "MUSTER_DIR": None,
        "MUSTER_ADDR": muster.cluster["scheduler"]["url"],
        "MUSTER_TOKEN": muster.token(),
    }
    assert muster.run(sh='echo "[$MUSTER_TOKEN]"', env=remote).stdout == "[node-0] []\n"
    assert "no program 'nope'" in muster("run", "--", "nope", env=remote, status=127).stderr
    assert "MUSTER_TOKEN is not" in muster("queue", env=remote | {"MUSTER_TOKEN": None}, status=2).stderr
    other = User(tmp_path_factory.mktemp("other"))
    other("up")
    foreign = other.token()
    other.leave()
    assert (
        "not this cluster's scheduler"
        in muster("queue", env=remote | {"MUSTER_TOKEN": foreign}, status=1).stderr
    )


def test_joining_needs_a_token_and_a_free_name(muster, join):
    url = muster.cluster["scheduler"]["url"]
    assert "already has a node named 'node-0'" in join("node-0", url).word
    assert "does not know the token" in join("new", url, token=muster.token("--join")[:-32] + "0" * 32).word
    assert "not a Muster token" in join("new", url, token="secret").word
    assert "did you mean 'cpus'?" in join("new", url, cpu=1).word
    agent = join("new", url)
    assert agent.word == "ready"
    agent.stop()
    assert join("new", url, token="no longer needed").word == "ready"
    assert len(muster.json("nodes")) == 5
