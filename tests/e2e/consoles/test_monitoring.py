"""What programs other than the consoles learn of a cluster, and what the consoles' methods refuse."""

import base64
import http.server
import json
import re
import subprocess
import threading
import urllib.request
from urllib.parse import urlparse

import yaml
from harness import FOREVER, ROOT, Gpus, eventually, kill
from raw_api import call, connect, connect_tls


def get(muster, path, **headers):
    connection = connect_tls(muster)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_prometheus_scrapes_the_scheduler(user, free_address):
    user.env |= Gpus(user.home / "gpus", 2).env
    user.cluster = user.json("up")
    user("wait", "--until", "running", user.submit("--gpus", 1, sh=FOREVER))
    user.run(sh="exit 1", status=1)
    token = user.token("--user", "prometheus")
    assert get(user, "/healthz") == (200, "ok\n")
    assert get(user, "/metrics")[0] == 401
    text = get(user, "/metrics", Authorization=f"Bearer {token}")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (ROOT / "docs/consoles.md").read_text()
    assert [
        name for name in re.findall(r"# TYPE muster_(\w+)", text) if not re.search(f"`{name}[`{{]", manual)
    ] == []

    scrape = yaml.safe_load(re.search(r"```yaml\n(scrape_configs:.*?)```", manual, re.DOTALL)[1])
    scrape["scrape_configs"][0] |= {
        "scrape_interval": "200ms",
        "static_configs": [{"targets": [urlparse(user.cluster["scheduler"]["url"]).netloc]}],
        "tls_config": {"ca_file": str(user.dir / "scheduler/ca.pem")},
        "authorization": {"credentials_file": str(user.write("token", token))},
    }
    config = user.write("prometheus.yml", yaml.safe_dump(scrape))
    user.start(
        f"--config.file={config}",
        f"--web.listen-address={free_address}",
        "--storage.tsdb.path=tsdb",
        program="/usr/bin/prometheus",
        stderr=None,
    )

    def value(query):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{free_address}/api/v1/query", f"query={query}".encode()
            ) as answer:
                return [float(each["value"][1]) for each in json.load(answer)["data"]["result"]]
        except OSError:
            return []

    assert eventually(lambda: value('muster_gpus{use="busy"}')) == [1]
    assert value("muster_gpu_utilization_ratio") == [0.87, 0.87]
    assert value('muster_jobs_ended_total{state="failed"}') == [1]


def test_hooks_hear_of_failures_and_lost_nodes(user):
    posts = []

    class Chat(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(posts) == 1 else 200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        record = f'echo "$MUSTER_EVENT $MUSTER_EVENT_JOB $MUSTER_EVENT_NODE" >> {user.home}/heard'
        hooks = [
            {"events": "job_failed", "url": f"http://127.0.0.1:{chat.server_port}/hook"},
            {"events": ["job_failed", "Node-Down", "node_up"], "command": record},
        ]
        cluster = user.json(
            "up", "--config", user.write("s.yaml", yaml.safe_dump({"node_timeout": "2s", "hooks": hooks}))
        )
        user.run(sh="true")
        user.run("-J", "<!all> $(touch x)", sh="exit 3", status=3)
        eventually(lambda: len(posts) == 2)
        chat.shutdown()
    assert posts[0] == posts[1]
    assert (posts[0]["job"], posts[0]["name"], posts[0]["reason"]) == ("2", "<!all> $(touch x)", "EXIT_CODE")
    assert re.match(r"job 2 \(&lt;!all&gt; .*\) failed: rank 0", posts[0]["text"])
    kill(cluster["agents"][0]["pid"])
    eventually(lambda: "node_down" in user.read("heard"))
    user("up")
    eventually(lambda: user.read("heard") == "job_failed 2 node-0\nnode_down  node-0\nnode_up  node-0\n")

    for hook, problem in [
        ("{events: job_faild, command: x}", "did you mean 'job_failed'"),
        ("{events: node_up}", "either"),
        ("{events: node_up, url: 'file:///x'}", "no web address"),
    ]:
        refusal = user(
            "--check",
            "--config",
            user.write("bad.yaml", f"hooks:\n- {hook}"),
            program="muster-scheduler",
            status=2,
        ).stderr
        assert problem in refusal
        assert "bad.yaml:2" in refusal


def test_the_history_outlives_a_restart_and_goes_with_its_job(user):
    config = user.write("s.yaml", "history_interval: 1s\nnode_timeout: 2s\n")
    user("up", "--config", config)
    job = user.submit(sh="while :; do :; done")

    def samples(**request):
        return call(connect(user), "GetHistory", request)[1]["samples"]

    eventually(lambda: any(0.05 < (sample["cpus"] or 0) < 1.5 for sample in samples(job=job)))
    user("cancel", job)
    user("wait", job, status=143)
    before = samples(job=job), samples()[0]
    user("down")
    user("up")
    assert (samples(job=job), samples()[0]) == before
    user("rm", job)
    eventually(lambda: [path.name for path in (user.dir / "scheduler/history").iterdir()] == ["cluster"])


def test_outputs_are_read_in_parts_and_only_by_their_owner(unshared_cluster):
    user = unshared_cluster()
    user.cluster = user.json("up")
    user.run(sh="cd $MUSTER_OUTPUT_DIR; mkdir d; head -c 3000000 /dev/zero > d/big; ln -s /etc/passwd link")
    connection = connect(user)
    assert call(connection, "ListOutputs", {"job": "1"})[1] == {
        "files": [{"path": "d/big", "size": 3000000}],
        "more": 1,
        "unreachable": False,
    }
    parts = [
        call(connection, "ReadOutput", {"job": "1", "path": "d/big", "part": part})[1] for part in (0, 1)
    ]
    assert [part["last"] for part in parts] == [False, True]
    assert b"".join(base64.b64decode(part["data"]) for part in parts) == bytes(3000000)
    for path in ["link", "../x", "d"]:
        assert call(connect(user), "ReadOutput", {"job": "1", "path": path})[0] == 404
    token = user.token("--user", "user2")
    for method in ["ListOutputs", "ReadOutput", "ReadLogs", "GetMetrics"]:
        assert call(connect_tls(user), method, {"job": "1"}, token)[0] == 403


def test_a_foreign_origin_is_refused_and_a_code_does_one_thing_once(muster):
    url, token = muster.cluster["scheduler"]["url"], muster.token()
    for origin, status in [
        (url, 200),
        ("https://other.example", 403),
        ("null", 403),
        (url.replace("https", "http"), 403),
    ]:
        connection = connect_tls(muster)
        connection.request(
            "POST", "/api/v1/GetCluster", "{}", {"Authorization": f"Bearer {token}", "Origin": origin}
        )
        assert connection.getresponse().status == status
    code = muster.json("web")["code"]
    assert call(connect_tls(muster), "GetCluster", token=code)[0] == 403
    session = call(connect_tls(muster), "RedeemSignIn", token=code)[1]["token"]
    assert call(connect_tls(muster), "RedeemSignIn", token=code)[0] == 401
    assert call(connect_tls(muster), "CreateSignIn", token=session)[0] == 403
    assert [get(muster, path)[0] for path in ["/", "/app.js", "/../ca.pem", "/api/v1/GetCluster"]] == [
        200,
        200,
        401,
        401,
    ]


def test_the_reference_has_every_method_with_its_keys_and_rights(muster):
    protos = "".join(path.read_text() for path in (ROOT / "proto").glob("*.proto"))
    declared = {
        name: (request, answer)
        for name, request, answer in re.findall(r"rpc (\w+)\((\w+)\) returns \((\w+)\)", protos)
    }
    rows = re.findall(
        r"^\| `([A-Z]\w+)` \|([^|]*)\| `(\w+)` \| ([\w ]+) \|",
        (ROOT / "docs/api.md").read_text(),
        re.MULTILINE,
    )
    routed = re.findall(r'\{"(\w+)", To\(', (ROOT / "scheduler/api/router.cc").read_text())
    assert sorted(row[0] for row in rows) == sorted(declared) == sorted(routed)
    token = muster.token("--user", "user2")
    muster.submit("--hold", sh="true")
    muster("tune", "submit", "--parameter", "x=[1]", "--minimize", "y", "--", "echo", "{{x}}")
    for method, keys, answer, who in rows:
        request = re.search(
            rf"^message {declared[method][0]} {{(}}|.*?^}})", protos, re.MULTILINE | re.DOTALL
        )[1]
        fields = re.findall(r"^  [^ /].* (\w+) = \d+;", request, re.MULTILINE)
        assert (re.findall(r"`(\w+)`", keys), answer) == (fields, declared[method][1]), method
        theirs = {"job": "1", "experiment": "2", "step": {"job": "1"} if "job" not in fields else None}
        body = {
            key: value for key, value in theirs.items() if key in fields and value and method != "ReadSpec"
        }
        status = call(connect_tls(muster), method, body, token)[0]
        assert (status == 403) == (who != "Anyone"), method
