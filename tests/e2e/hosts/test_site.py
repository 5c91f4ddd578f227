"""What a site adds to its nodes and to its scheduler's port."""

import http.client
import shutil
import socket
import ssl
import subprocess
from datetime import timedelta

from harness import eventually, kill


def test_prolog_and_epilog_run_as_root_around_each_replica(multi_user_cluster):
    scripts = """
prolog: echo before $MUSTER_JOB_ID $MUSTER_JOB_USER $(id -u) $LD_NOTE >> /srv/log; test ! -e /srv/$MUSTER_NODE
epilog: echo after $MUSTER_JOB_ID $MUSTER_EXIT_CODE >> /srv/log"""
    lab = multi_user_cluster(2, agents=scripts)
    user = lab.member("user1")
    assert (
        user.run("-e", "LD_NOTE=mine", sh="cat /srv/log; exit 3", status=3).stdout
        == "[node-0] before 1 user1 0\n"
    )
    assert (lab.srv / "log").read_text().splitlines()[1:] == ["after 1 3"]
    (lab.srv / "h0").touch()
    user.run(sh="true")
    assert user.json("show", 2)["replicas"][0]["node"] == "h1"
    assert [(node["state"], "prolog failed" in node["reason"]) for node in user.json("nodes")] == [
        ("DRAINED", True),
        ("READY", False),
    ]


def test_every_node_whose_epilog_fails_is_drained(multi_user_cluster):
    user = multi_user_cluster(2, agents="epilog: echo scratch not wiped; false").member("user1")
    user.run("--nodes", 2, sh="true")
    assert ["scratch not wiped" in node["reason"] for node in user.json("nodes")] == [True, True]


def test_the_sites_variables_and_mounts_reach_every_job(multi_user_cluster):
    lab = multi_user_cluster(1, agents="env: {HF_HOME: /data/hf, PROXY: site}\nmounts: ['/srv:/data:ro']")
    (lab.srv / "note").write_text("shared\n")
    for options in [[], ["--no-sync", "-D/"]]:
        said = lab.member("user1").run(
            *options, "-e", "PROXY=mine", sh="echo $HF_HOME $PROXY $(cat /data/note); touch /data/x", status=1
        )
        assert "[node-0] /data/hf mine shared\n" in said.stdout
        assert "Read-only file system" in said.stdout


def test_a_reinstalled_node_keeps_its_labels_and_drained_gpus(multi_user_cluster):
    lab = multi_user_cluster(1, gpus=2)
    admin = lab.member("admin1")
    admin("node", "label", "h0", "rack=2")
    admin("node", "drain", "h0", "--gpu", 1, "--reason", "fan")
    lab.power_off("h0")
    admin("node", "remove", "h0")
    for path in (lab.dir / "h0").iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    lab.start("h0")
    [node] = admin.json("nodes")
    assert (node["labels"], [gpu["state"] for gpu in node["gpus"]]) == ({"rack": "2"}, ["FREE", "DRAINED"])


def ask(url, name, authority, method="GET", path="/healthz", version=ssl.TLSVersion.TLSv1_3):
    """As a browser that knows the scheduler by `name`. Returns the status and the certificate."""
    context = ssl.create_default_context(cafile=authority)
    context.maximum_version = version
    connection = http.client.HTTPConnection(name)
    connection.sock = context.wrap_socket(
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))), server_hostname=name
    )
    certificate = connection.sock.getpeercert()
    connection.request(method, path)
    return connection.getresponse().status, certificate


def make_certificate(user, name):
    key, certificate = user.home / "site.key", user.home / "site.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run(
        [*request, "-addext", f"subjectAltName=DNS:{name}", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    return key, certificate


def test_browsers_proxies_and_probes_are_served(user):
    key, site = make_certificate(user, "muster.example.org")
    config = f"""tls: {{certificate: {site}, key: {key}, names: [head.example.org]}}
console_url: https://muster.example.org/"""
    cluster = user.json("up", "--config", user.write("s.yaml", config))
    url, own = cluster["scheduler"]["url"], user.dir / "scheduler" / "ca.pem"
    assert ask(url, "muster.example.org", site)[0] == 200
    status, certificate = ask(url, "head.example.org", own, version=ssl.TLSVersion.TLSv1_2)
    life = ssl.cert_time_to_seconds(certificate["notAfter"]) - ssl.cert_time_to_seconds(
        certificate["notBefore"]
    )
    assert (status, timedelta(seconds=life) < timedelta(days=825)) == (200, True)
    for method, path in [("HEAD", "/healthz"), ("OPTIONS", "/healthz"), ("GET", "/healthz?full=1")]:
        assert ask(url, "head.example.org", own, method, path)[0] == 200
    assert user("web").stdout.startswith("https://muster.example.org/#code=")
    user.run(sh="muster queue")

    kill(cluster["scheduler"]["pid"])
    key.write_text("no key")
    user("up")
    assert str(key) in (user.dir / "scheduler.log").read_text()
    key.unlink()
    assert f"cannot read {key}" in user("admin", "reload", "--check").stderr


def test_the_command_and_the_sdk_work_through_a_proxy_with_the_sites_certificate(muster, free_address):
    key, site = make_certificate(muster, "localhost")
    port = free_address.split(":")[1]
    backend = muster.cluster["scheduler"]["url"].removeprefix("https://")
    listen = f"openssl-listen:{port},bind=127.0.0.1,reuseaddr,fork,verify=0,cert={site},key={key}"
    muster.start(listen, f"openssl:{backend},verify=0", program="/usr/bin/socat")
    remote = {"MUSTER_ADDR": f"localhost:{port}", "MUSTER_TOKEN": muster.token(), "MUSTER_DIR": None}
    eventually(lambda: "is not this cluster's scheduler" in muster("queue", env=remote, status=1).stderr)
    remote["SSL_CERT_FILE"] = str(site)
    assert len(muster.json("nodes", env=remote)) == 4
    assert muster.python("import muster; print(len(muster.Client().nodes()))", env=remote) == "4\n"
