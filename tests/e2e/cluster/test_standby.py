"""A local cluster with three schedulers: what carries over, who finds the new leader, and what is refused."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlparse

import yaml
from harness import FOREVER, PATIENCE, PYTHON, ROOT, Terminal, eventually, gate, kill, read_until
from playwright.sync_api import expect
from pulling import pulled
from screens import Tmux, chromium, open_page

ECHO = """
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["MUSTER_PORT_ECHO"])))
print("listening", flush=True)
connection, _ = server.accept()
while data := connection.recv(100):
    connection.sendall(data.upper())
"""


def up(user, config="", *options):
    user.cluster = user.up_unshared(
        "--schedulers", 3, "--nodes", 2, "--cpus", 8, "--config", user.write("s.yaml", config), *options
    )
    return {each["name"]: each for each in user.cluster["schedulers"]}


def members(user):
    return {each["name"]: each for each in user.query("admin", "standby", "list")}


def leader(user):
    return next(name for name, each in members(user).items() if each["role"] == "LEADER")


def troubles(user, name):
    return " ".join(members(user)[name]["troubles"])


def kill_leader(user):
    """Its standbys have all that it has acknowledged, and it stays down until the next `up`."""
    cluster = user.json("up")
    kill(cluster["scheduler"]["pid"])
    assert leader(user) != cluster["scheduler"]["name"]


def etcd_pid(user, number):
    found = subprocess.check_output(
        ["pgrep", "-f", f"^muster-etcd .*{user.dir}/scheduler{f'-{number}' * bool(number)}/"]
    )
    return int(found)


def call_etcd(user, method, body):
    files = user.dir / "scheduler/replication/etcd"
    context = ssl.create_default_context(cafile=files / "ca.pem")
    context.load_cert_chain(files / "cert.pem", files / "key.pem")
    url = urlparse(user.cluster["schedulers"][0]["url"])
    with contextlib.closing(
        http.client.HTTPSConnection(url.hostname, url.port - 2, context=context)
    ) as connection:
        connection.request("POST", f"/v3/{method}", json.dumps(body))
        return json.load(connection.getresponse())


def get(user, url, path, token=""):
    context = ssl.create_default_context(cafile=user.dir / "scheduler/ca.pem")
    with contextlib.closing(http.client.HTTPSConnection(urlparse(url).netloc, context=context)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_without_root_jobs_run_on_and_nothing_is_lost_as_each_scheduler_dies(unprivileged):
    user = unprivileged
    schedulers = up(user)
    os.chown(user.home, user.popen_options.get("user", -1), -1)
    assert [each["role"] for each in schedulers.values()] == ["leader", "standby", "standby"]
    assert user.cluster["scheduler"] == schedulers["scheduler"]
    user.write("code", "from the snapshot\n")
    made = user.run(sh="head -c 12000000 /dev/urandom > model; sha256sum model; echo loss=0.25").stdout
    go = user.outside("go")
    counting = f"i=0; until [ -e {go} ]; do echo $$ $((i += 1)); sleep 0.02; done"
    gang = user.submit("-N", 2, "--cpus", 1, sh=f"{counting}; muster submit -J child -- cat code")
    waiting = user.submit("-d", f"afterok:{gang}", sh="cat code")
    user.await_log(gang, " 1", 2)
    for _ in range(3):
        kill_leader(user)
    go.touch()
    user("wait", gang, waiting)
    user("wait", "child")
    assert user.json("show", gang)["attempt"] == 0
    for rank in range(2):
        lines = [
            line.split() for line in user.log(gang, "--raw", "--rank", rank) if re.fullmatch(r"\d+ \d+", line)
        ]
        assert lines == [[lines[0][0], str(number + 1)] for number in range(len(lines))]
    user("up")
    for name in schedulers:
        user("admin", "standby", "list", "--wait", "3m")
        user("admin", "failover", name)
        assert user.log(waiting, "--raw") == user.log("child", "--raw") == ["from the snapshot"]
        user("pull", 1, f"../{name}")
        assert hashlib.sha256((user.outside(name) / "model").read_bytes()).hexdigest() in made
        assert user.json("show", 1)["metrics"][0]["latest"] == 0.25
        user("admin", "check")


def test_shells_forwards_and_followed_logs_go_on(user):
    up(user)
    job = user("submit", "--port", "echo", "--", PYTHON, "-c", ECHO).stdout.strip()
    user.await_log(job, "listening")
    shell = Terminal(user, "shell", job)
    shell.type("kept=$((6*7)); echo set$kept\n", until="set42")
    forward = user.start("forward", job, "echo")
    port = int(re.search(r"127.0.0.1:(\d+)", read_until(forward.stdout.fileno(), "port echo of"))[1])
    go = user.outside("go")
    run = user.start("run", "--", "sh", "-c", f"echo before; {gate(go)}; echo after")
    read_until(run.stdout.fileno(), "before")
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(b"a")
        assert connection.recv(1) == b"A"
        # Unlike one that is killed, it closes no connection.
        os.kill(user.cluster["scheduler"]["pid"], signal.SIGSTOP)
        connection.sendall(b"b")
        assert connection.recv(1) == b"B"
        shell.type("echo still$kept\n", until="still42")
    go.touch()
    assert (run.communicate(timeout=PATIENCE)[0].split()[-1], run.returncode) == (b"after", 0)
    assert job in user.slurm("sacct", "-nX", "-o", "jobid").stdout.split()
    os.kill(user.cluster["scheduler"]["pid"], signal.SIGCONT)
    user("admin", "standby", "list", "--wait", "3m")
    assert "no longer leads: another scheduler has taken over" in (user.dir / "scheduler.log").read_text()


def test_clients_that_know_one_address_learn_the_others(user):
    schedulers = up(user)
    token = user.token()
    remote = {"MUSTER_ADDR": schedulers["scheduler"]["url"], "MUSTER_TOKEN": token, "MUSTER_DIR": None}
    user("queue", env=remote | {"XDG_CACHE_HOME": str(user.outside("command"))})
    script = f"""
        import os, signal, muster
        client = muster.Client()
        job = client.submit(["echo", "first"]).wait()
        os.kill({schedulers["scheduler"]["pid"]}, signal.SIGSTOP)
        print(client.submit(["echo", "second"]).wait().state, muster.Client().job(job.id).state)
    """
    assert user.python(script, env=remote).split() == ["SUCCEEDED", "SUCCEEDED"]
    assert (
        len(user.json("queue", "--all", env=remote | {"XDG_CACHE_HOME": str(user.outside("command"))})) == 2
    )
    listed = {
        "MUSTER_ADDR": ",".join(each["url"] for each in schedulers.values()),
        "XDG_CACHE_HOME": str(user.outside("new")),
    }
    assert len(user.json("queue", "--all", env=remote | listed)) == 2
    kill(schedulers["scheduler"]["pid"])
    # A standby passes on what it is asked, with the caller's own rights.
    url = next(
        each["url"]
        for each in members(user).values()
        if each["role"] == "STANDBY" and each["lag"] is not None
    )
    assert (get(user, url, "/leader")[0], get(user, url, "/healthz")) == (503, (200, "ok\n"))
    assert (
        get(user, url, "/metrics")[0]
        == get(user, url, "/metrics", token[:-1] + "xy"[token[-1] == "x"])[0]
        == 401
    )
    other = {
        "MUSTER_ADDR": url,
        "MUSTER_TOKEN": user.token("--user", "user2"),
        "XDG_CACHE_HOME": str(user.outside("other")),
    }
    assert "only an administrator" in user("admin", "failover", env=remote | other, status=1).stderr


def test_experiments_reservations_and_undelivered_hooks_carry_over(user):
    heard, awake, go = user.home / "heard", user.home / "awake", user.home / "go"
    hook = {
        "events": "job_failed",
        "command": f"[ -e {awake} ] || exec sleep 20; echo $MUSTER_EVENT_JOB >> {heard}",
    }
    up(user, yaml.safe_dump({"hooks": [hook]}))
    failed = [user.submit(sh="exit 1") for _ in range(2)]
    user("wait", *failed, status=1)
    user(
        "reserve",
        "create",
        "later",
        "--nodes",
        "node-0",
        "--start",
        "now+1day",
        "--duration",
        "1h",
        "--maintenance",
    )
    grid = ["--algorithm=grid", "--minimize=loss", "--parallel=1", "--parameter=x=[3, 1, 2]", "--time=10"]
    experiment = user(
        "tune", "submit", *grid, "--", "sh", "-c", f"{gate(go)}; echo loss={{{{x}}}}"
    ).stdout.strip()
    os.kill(user.cluster["scheduler"]["pid"], signal.SIGSTOP)
    awake.touch()
    kill(user.cluster["scheduler"]["pid"])
    go.touch()
    user("tune", "wait", experiment)
    assert sorted(each["score"] for each in user.query("tune", "show", experiment)["trials"]) == [1, 2, 3]
    assert [each["name"] for each in user.query("reserve", "list")] == ["later"]
    eventually(lambda: heard.exists() and sorted(heard.read_text().split()) == failed)


def test_a_standby_that_was_away_catches_up_and_only_then_may_lead(user):
    schedulers = up(user)
    removed = user.submit(sh="echo a secret")
    user("wait", removed)
    for name in ["scheduler-1", "scheduler-2"]:
        kill(schedulers[name]["pid"])
    eventually(lambda: "have one copy" in troubles(user, "scheduler"))
    assert "no standby can take over now" in user("admin", "failover", status=1).stderr
    job = user.submit(sh="seq 300000; echo result > model")
    user("wait", job)
    user("rm", removed)
    kill(schedulers["scheduler"]["pid"])
    shutil.rmtree(user.dir / "scheduler-2/store")
    for name in ["scheduler-1", "scheduler-2"]:
        user.start(
            "--config",
            user.dir / f"{name}.yaml",
            program="muster-scheduler",
            stderr=(user.dir / f"{name}.log").open("a"),
        )
    eventually(lambda: "may lack some of its logs and files" in (user.dir / "scheduler-1.log").read_text())
    user("up")
    assert leader(user) == "scheduler"
    for name in ["scheduler-1", "scheduler-2"]:
        user("admin", "standby", "list", "--wait", "3m")
        user("admin", "failover", name)
        assert user.log(job, "--raw") == [str(number + 1) for number in range(300000)]
        assert pulled(user, job) == {"model": b"result\n"}
        assert not list((user.dir / name / "logs" / removed).glob("*"))


def test_damaged_copies_are_found_and_mended_from_the_good_ones(user):
    up(user)
    job = user.submit(sh="seq 300000; head -c 100000 /dev/urandom > model")
    user("wait", job)
    model = pulled(user, job)

    def files_of(name):
        blob = max((user.dir / name).glob("blobs/[!.]*/*"), key=lambda path: path.stat().st_size)
        return [blob, next((user.dir / name / "logs" / job).glob("*.log"))]

    whole = [path.read_bytes() for path in files_of("scheduler")]
    for name in ["scheduler", "scheduler-1"]:
        for path in files_of(name):
            with path.open("r+b") as file:
                file.seek(50000)
                file.write(b"bit rot!")
    found = user("admin", "check", status=1).stdout.splitlines()
    assert ["on standby scheduler-1" in line for line in found] == [False, False, True, True]
    user("admin", "check", "--repair")
    for name in ["scheduler", "scheduler-1", "scheduler-2"]:
        assert [path.read_bytes() for path in files_of(name)] == whole
    # A standby that catches up is compared with the leader by sizes.
    blob = files_of("scheduler")[0]
    os.truncate(blob, 90000)
    for standby in user.cluster["schedulers"][1:]:
        kill(standby["pid"])
    eventually(lambda: "have one copy" in troubles(user, "scheduler"))
    user("up")
    user("admin", "failover")
    assert pulled(user, job) == model


def test_a_member_that_lost_its_disk_founds_no_cluster_and_clients_pass_over_a_stranger(user):
    user.up_unshared()
    invitation = user(
        "admin", "standby", "invite", "a=127.0.0.1", "b=127.0.0.2", "c=127.0.0.3"
    ).stdout.splitlines()[0]
    host = user.outside("b")
    with socket.create_server(("127.0.0.2", 0)) as free:
        address = f"127.0.0.2:{free.getsockname()[1]}"
    config = user.write("b.yaml", f"state_dir: {host}\nsocket: {host}.sock\nlisten: {address}\n")

    def join():
        with open(user.write("invitation", invitation)) as line:
            user("admin", "standby", "join", "--config", config, stdin=line)

    join()
    shutil.rmtree(host)
    assert "was one of several" in user("--config", config, program="muster-scheduler", status=1).stderr
    join()
    user("admin", "standby", "leave", "--config", config)
    stranger = user.start("--config", config, program="muster-scheduler")
    read_until(stranger.stderr.fileno(), "serves cluster")
    both = {
        "MUSTER_ADDR": f"{address},{user.json('up')['scheduler']['url']}",
        "MUSTER_TOKEN": user.token(),
        "MUSTER_DIR": None,
    }
    assert user.json("queue", env=both | {"XDG_CACHE_HOME": str(user.outside("command"))}) == []
    assert user.python("import muster; print(len(muster.Client().jobs()))", env=both).split() == ["0"]
    assert "is not this cluster's" in user("queue", env=both | {"MUSTER_ADDR": address}, status=1).stderr


def test_the_log_is_trimmed_and_a_full_etcd_is_given_room(user):
    schedulers = up(user)
    kill(schedulers["scheduler-1"]["pid"])
    job = user.submit("--hold", "-J", "a-telling-name", sh="true")
    log = {"key": "bG9nLw==", "range_end": "bG9nMA==", "count_only": True}
    assert int(call_etcd(user, "kv/range", log)["count"]) > 0
    assert not any(
        b"a-telling-name" in path.read_bytes()
        for path in user.dir.glob("scheduler/replication/etcd/data/member/*/*")
    )
    member = call_etcd(user, "maintenance/status", {})["header"]["member_id"]
    call_etcd(user, "maintenance/alarm", {"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": member})
    user("release", job)
    user("wait", job)
    assert "etcd is full; dropping its history" in (user.dir / "scheduler.log").read_text()
    eventually(lambda: "count" not in call_etcd(user, "kv/range", log))
    user("up")
    assert (user.dir / "scheduler-1.log").read_text().count("has a new copy of the store") == 2
    user("admin", "failover", "scheduler-1")
    assert user.json("show", job)["state"] == "SUCCEEDED"


def test_the_configuration_that_was_loaded_last_is_in_force_on_all(user):
    schedulers = up(user)
    with (user.dir / "scheduler-1.yaml").open("a") as own:
        own.write("max_jobs_per_user: 1\n")
    on_standby = {"MUSTER_ADDR": str(user.dir / "scheduler-1.sock")}
    assert "would change max_jobs_per_user" in user("admin", "reload", "--check", env=on_standby).stderr
    assert "changed max_jobs_per_user" in user("admin", "reload", env=on_standby).stderr
    eventually(lambda: "is not the one in force" in troubles(user, "scheduler-2"))
    user.submit("--hold", sh="true")
    for name in reversed(schedulers):
        user("admin", "standby", "list", "--wait", "3m")
        user("admin", "failover", name)
        assert "changed nothing" in user("admin", "reload").stderr
        user("submit", "--hold", "--", "true", status=1)
    user("admin", "backup", user.home / "backups")
    assert "max_jobs_per_user: 1" in (user.home / "backups/config/1/scheduler.yaml").read_text()
    for name in ["scheduler", "scheduler-2"]:
        on_stale = {"MUSTER_ADDR": str(user.dir / f"{name}.sock")}
        assert "this host's file was not loaded" in user("admin", "reload", env=on_stale).stderr
        (user.dir / f"{name}.yaml").touch()
        assert "changed max_jobs_per_user" in user("admin", "reload", env=on_stale).stderr
        (user.dir / "scheduler-1.yaml").touch()
        assert "changed max_jobs_per_user" in user("admin", "reload", env=on_standby).stderr
    with (user.dir / "scheduler-1.yaml").open("a") as own:
        own.write("max_jobs: 2\n")
    assert "scheduler-1.yaml:" in user("admin", "reload", env=on_standby, status=2).stderr


def test_without_a_majority_none_leads_until_one_is_promoted(user):
    schedulers = up(user)
    running, held = user.submit(sh=f"echo $$; {FOREVER}"), user.submit("--begin", "now+1day", sh="true")
    user.await_log(running, "")
    assert "has a leader" in user("admin", "promote", "--force", status=1).stderr
    user("admin", "failover", "scheduler-1")
    user("admin", "standby", "list", "--wait", "3m")
    for number in [1, 2]:
        kill(etcd_pid(user, number))
        kill(schedulers[f"scheduler-{number}"]["pid"])
    eventually(lambda: "no majority of etcd's members answers" in (user.dir / "scheduler.log").read_text())
    assert "none leads: " in user("doctor", status=1).stderr
    risks = user("admin", "promote", status=1).stderr
    assert "tokens that were revoked" in risks
    assert f"and job {held}" in risks
    assert "nothing has changed" in risks
    user("admin", "promote", "--force")
    assert leader(user) == "scheduler"
    eventually(lambda: user.json("show", running)["state"] == "RUNNING")
    assert (user.json("show", running)["attempt"], user.json("show", held)["reason"]) == (0, "HELD")
    user.run(sh="true")


def test_a_cluster_gains_and_loses_standbys_while_a_job_runs(user):
    user.up_unshared()
    go = user.outside("go")
    job = user.submit(sh=f"echo before; {gate(go)}; echo after; echo result > model")
    user.await_log(job, "before")
    assert "give 1, 3 or 5" in user("up", "--schedulers", 2, status=2).stderr
    assert "has no standby" in user("admin", "failover", status=1).stderr
    assert (
        "two members alone"
        in user("admin", "standby", "invite", "a=127.0.0.1", "b=127.0.0.2", status=2).stderr
    )
    user("up", "--schedulers", 3)
    user("admin", "failover", "scheduler-2")
    assert "there is no standby 'other'" in user("admin", "failover", "other", status=1).stderr
    assert [each["role"] for each in user.json("up", "--schedulers", 1)["schedulers"]] == ["leader"]
    assert (members(user), sorted(path.name for path in user.dir.glob("*-[12]*"))) == ({}, [])
    go.touch()
    user("wait", job)
    assert (user.log(job, "--raw"), pulled(user, job)) == (["before", "after"], {"model": b"result\n"})


def test_another_clusters_etcd_and_a_wrong_clock_are_named(user, tmp_path):
    schedulers = up(user)
    kill(schedulers["scheduler-1"]["pid"])
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    skewed = {"LD_PRELOAD": str(library), "FAKETIME": "+2h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    user.start(
        "--config",
        user.dir / "scheduler-1.yaml",
        program="muster-scheduler",
        env=skewed,
        stderr=subprocess.DEVNULL,
    )
    eventually(lambda: "its clock is 2h ahead of the leader's" in troubles(user, "scheduler-1"))
    kill(etcd_pid(user, 2))
    url = urlparse(schedulers["scheduler-2"]["url"])
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=other",
            "-keyout",
            tmp_path / "key",
            "-out",
            tmp_path / "cert",
        ],
        check=True,
        capture_output=True,
    )
    clients, peers = (f"{url.hostname}:{url.port - below}" for below in [2, 4])
    options = [
        f"--cert-file={tmp_path}/cert",
        f"--key-file={tmp_path}/key",
        f"--listen-peer-urls=http://{peers}",
    ]
    options += [f"--listen-client-urls=https://{clients}", f"--advertise-client-urls=https://{clients}"]
    other = user.start(
        *options, f"--data-dir={tmp_path}/other", program=shutil.which("etcd"), stderr=subprocess.DEVNULL
    )
    eventually(lambda: "is another cluster's" in troubles(user, "scheduler-2"))
    user.run(sh="true")
    assert [each["role"] for each in members(user).values()].count("LEADER") == 1
    assert {each["check"] for each in user.json("doctor", status=None)} >= {"standbys"}
    other.kill()
    # A member that has forgotten its votes must not take part.
    shutil.rmtree(user.dir / "scheduler-2/replication/etcd/data/member")
    refused = user("--etcd", "--config", user.dir / "scheduler-2.yaml", program="muster-scheduler", status=2)
    assert "has lost its data" in refused.stderr


def test_the_consoles_and_prometheus_show_the_members_and_follow_the_leader(user):
    schedulers = up(user)
    first = schedulers["scheduler"]
    text = get(user, first["url"], "/metrics", user.token())[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert 'muster_member_in_sync{member="scheduler-1",role="standby"} 1' in text
    manual = (ROOT / "docs/consoles.md").read_text()
    assert [
        name for name in re.findall(r"# TYPE muster_(\w+)", text) if not re.search(f"`{name}[`{{]", manual)
    ] == []
    assert re.search(r"scheduler-2 +standby .* yes +\d+ +up", user("doctor", status=None).stdout)
    with (
        chromium(urlparse(first["url"]).hostname[:-1] + "*") as browser,
        Tmux(user, "top", columns=160) as top,
    ):
        page = open_page(browser, user("web").stdout.strip())
        card = page.get_by_role("region", name="Schedulers", exact=True)
        expect(card.get_by_role("row").nth(1)).to_contain_text("leader")
        top.shows("scheduler leader", "scheduler-1 standby, ")
        kill(first["pid"])
        top.shows("scheduler standby, silent")
        expect(card.get_by_role("row").nth(1)).to_contain_text("does not follow")
        assert not page.url.startswith(first["url"])
        assert "carry" not in page.url
        page.context.close()
        assert page.faults == []
