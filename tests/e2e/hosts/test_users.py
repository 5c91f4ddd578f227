"""Several real Unix users, and what each of them cannot do."""

import base64
import hashlib
import json
import os
import re
import stat
import subprocess

import pytest
from harness import FOREVER, User, eventually, kill, read_until


def call(member, method, socket="/run/muster/scheduler.sock", **body):
    return json.loads(
        member.sh(
            f"curl -s --unix-socket {socket} http://muster/api/v1/{method} -d '{json.dumps(body)}'"
        ).stdout
    )


def test_a_job_runs_as_its_submitter_and_not_as_root_unasked(multi_user_cluster):
    lab = multi_user_cluster(1)
    assert lab.member("user1").run(sh="echo $(id -u) $(id -Gn) $(grep CapEff /proc/self/status)").stdout == (
        "[node-0] 61001 user1 team CapEff: 0000000000000000\n"
    )
    assert (
        "on h0 could not start: it has no user 'stray'"
        in lab.member("stray").run(sh="true", status=126).stderr
    )
    assert (
        "on h0 could not start: it runs no jobs as root" in lab.member("root").run(sh="true", status=1).stderr
    )
    lost = lab.member("user1").run("--chdir", "/home/user2", sh="true", status=126)
    assert "on h0 could not start: cannot enter '/home/user2': Permission denied" in lost.stderr


def test_neither_user_can_read_signal_or_change_what_is_the_others(multi_user_cluster):
    lab = multi_user_cluster(1)
    owner, other, admin = map(lab.member, ["user1", "user2", "admin1"])
    owner.sh("echo hush-secret | muster secret set KEY")
    owner.write("code", "hush-code")
    code = f"""echo $KEY $NOTE; cp code $MUSTER_CHECKPOINT_DIR; muster checkpoint
        cp code $MUSTER_CACHE_DIR; echo pid $$; {FOREVER}"""
    job = owner.submit("--secret", "KEY", "-e", "NOTE=hush-note", sh=code)
    owner.await_log(job, "pid")
    assert owner.log(job)[0] == "[node-0] hush-secret hush-note"
    for command in ["logs", "pull", "cancel", "hold", "release", "requeue", "rm", "signal USR1"]:
        assert f"job {job} is user1's" in other(*command.split(), job, status=1).stderr
    for command in [f"exec {job} -- id", f"shell {job}", f"cp {job}:code .", f"forward {job} 0:22"]:
        assert f"job {job} is user1's" in other(*command.split(), status=None).stderr
    assert owner("exec", job, "--", "id", "-un").stdout == "user1\n"
    step = {"job": job, "number": 1}
    for method in ["SignalStep", "ExchangeStep"]:
        assert call(other, method, step=step)["code"] == "DENIED"
    assert call(other, "ReadLogs", job=job, step=1)["code"] == "DENIED"
    assert "is user1's" in other("submit", "--resume-from", job, "--", "true", status=1).stderr
    other("cancel", "--user", "user1", status=1)
    assert other.json("queue")[0]["state"] == "RUNNING"
    assert "hush" not in other("show", "--json", job).stdout + other("queue", "--json").stdout
    assert "hush-secret" not in admin("show", "--json", job).stdout + owner("secret", "list", "--json").stdout
    assert "no secret 'KEY'" in other("submit", "--secret", "KEY", "--", "true", status=2).stderr
    assert "no secret 'KEY'" in other("secret", "rm", "KEY", status=1).stderr

    shown = owner.json("show", job)
    mine = other.submit("--hold", sh="true")
    names = [hashlib.sha256(b"hush-code").hexdigest()]
    assert len(call(owner, "GetBlobs", job=job, names=names)["blobs"]) == 1
    assert call(other, "GetBlobs", job=job, names=names)["code"] == "DENIED"
    assert call(other, "GetBlobs", job=mine, names=names)["code"] == "NOT_FOUND"
    stolen = {"dir": "/x", "snapshot": shown["spec"]["snapshot"], "roles": [{"command": ["true"]}]}
    assert call(other, "SubmitJob", spec=stolen)["code"] == "NOT_FOUND"
    kept = {"node": "h0", "replica": os.path.basename(shown["replicas"][0]["dir"]), "path": "d29yay9jb2Rl"}
    assert call(owner, "ReadKeptFile", job=job, kept=kept)["data"] == "aHVzaC1jb2Rl"
    assert call(other, "ReadKeptFile", job=mine, kept=kept)["code"] == "NOT_FOUND"

    replica, pid = shown["replicas"][0]["dir"], owner.log(job)[1].split()[-1]
    paths = [
        f"{replica}/{name}"
        for name in ["plan", "start", "log-0-0", "hostfile", "user/work/code", "user/checkpoint/code"]
    ]
    paths += [f"{lab.dir}/h0/{name}" for name in ["node.key", "identity.yaml", "cache/user1/data/code"]]
    assert all(os.path.exists(path) for path in paths)
    pried = other.run(sh=f"cat {' '.join(paths)} /proc/{pid}/environ; kill {pid}", status=1).stdout
    assert pried.count("Permission denied") == len(paths) + 1
    assert "Operation not permitted" in pried
    assert other.sh(f"ls {lab.dir}/scheduler").returncode != 0

    for command in [
        "node drain h0",
        "node label h0 a",
        "node remove h0",
        "admin backup /srv/b",
        "admin token create --join",
        "admin token create --user user1",
    ]:
        assert "administrator" in other(*command.split(), status=1).stderr
    assert admin.log(job) == owner.log(job)
    admin("cancel", job)


def test_links_paths_and_preloading_gain_nothing(multi_user_cluster):
    lab = multi_user_cluster(1, config="blob_quota: 1M")
    user = lab.member("user1")
    treasure = lab.srv / "treasure"
    treasure.write_text("root's own")
    treasure.chmod(0o600)
    source = r"""#include <stdio.h>
        #include <unistd.h>
        __attribute__((constructor)) void note() {
          FILE* log = fopen("/srv/loaded", "a");
          fprintf(log, "%d %d\n", getuid(), geteuid());
          fclose(log);
        }"""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", lab.srv / "spy.so"],
        input=source,
        text=True,
        check=True,
    )
    user("run", "--setup", "true", "-e", "LD_PRELOAD=/srv/spy.so", "--", "true")
    assert (lab.srv / "loaded").read_text() == "61001 61001\n" * 2

    user.run(
        sh="""cd $MUSTER_OUTPUT_DIR; ln -s /srv/treasure file; ln -s /srv dir
        ln -s /srv $MUSTER_CACHE_DIR/dir; head -c 2M /dev/urandom > big"""
    )
    user("pull", 2, "out")
    assert {path.name: path.is_symlink() for path in (user.project / "out").iterdir()} == {
        "big": False,
        "dir": True,
        "file": True,
    }
    assert not any(
        b"root's own" in path.read_bytes() for path in (lab.dir / "scheduler" / "blobs").glob("*/*")
    )
    replica = os.path.basename(user.json("show", 2)["replicas"][0]["dir"])
    for path, code in [
        ("output/file", "NOT_FOUND"),
        ("output/dir/treasure", "NOT_FOUND"),
        ("../../node.key", "INVALID"),
    ]:
        kept = {"node": "h0", "replica": replica, "path": base64.b64encode(path.encode()).decode()}
        assert call(user, "ReadKeptFile", job="2", kept=kept)["code"] == code
    assert (
        "Permission denied"
        in user.run("--no-sync", "--output", "/srv/treasure", sh="echo mine", status=126).stderr
    )
    for script in ["x/", "x/.", "x/.."]:
        spec = {"script": script, "roles": [{"command": ["true"]}]}
        refusal = call(user, "SubmitJob", spec=spec, payload={"script": "dHJ1ZQ=="})
        assert "is not the name of a file" in refusal["message"]
    program = lab.srv / "program"
    program.touch()
    program.chmod(0o4777)
    user.run("--no-sync", "--output", "/srv/program", sh="echo mine")
    assert (program.read_text(), stat.S_IMODE(program.stat().st_mode)) == ("mine\n", 0o777)
    user("rm", "--all")
    eventually(lambda: not list((lab.dir / "h0" / "kept").iterdir()))
    assert treasure.read_text() == "root's own"


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([(b"../escape", 2, b"")], "is not a path below its directory"),
        ([(b"/etc/escape", 2, b"")], "is not a path below its directory"),
        ([(b"link", 3, b"/srv"), (b"link/escape", 2, b"")], "leads through a link"),
    ],
)
def test_a_tree_that_leads_outside_is_refused(muster, entries, words):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def frame(content):
        """Of zstd, with one block that is not compressed."""
        header = (
            b"\x28\xb5\x2f\xfd\x20" + bytes([len(content)]) + (len(content) << 3 | 1).to_bytes(3, "little")
        )
        return base64.b64encode(header + content).decode()

    tree = b"".join(
        field(1, field(1, path) + bytes([16, kind]) + field(7, target)) for path, kind, target in entries
    )
    root = b"\x08\x01" + field(2, hashlib.sha256(tree).hexdigest().encode())
    muster.sh = lambda code: subprocess.run(code, shell=True, capture_output=True, text=True)
    socket = muster.dir / "scheduler.sock"
    assert call(muster, "PutBlobs", socket, blobs=[frame(tree), frame(root)]) == {}
    spec = {"dir": "/x", "snapshot": hashlib.sha256(root).hexdigest(), "roles": [{"command": ["true"]}]}
    assert words in call(muster, "SubmitJob", socket, spec=spec)["message"]


def test_on_a_shared_path_a_job_runs_in_place_and_its_files_are_its_own(multi_user_cluster):
    lab = multi_user_cluster(2, config="shared_paths: [/srv]")
    owner, other = lab.member("user1"), lab.member("user2")
    owner.cwd = other.cwd = "/srv"
    for user in [owner, other]:
        user.run("--nodes", 2, sh="echo $PWD > $MUSTER_OUTPUT_DIR/$RANK")
    output = owner.json("show", 1)["output_dir"]
    assert output.startswith("/srv/.muster/1-")
    assert owner.sh(f"cat {output}/*").stdout == "/srv\n/srv\n"
    assert "Permission denied" in other.sh(f"ls {output}").stderr
    job = owner.submit("--hold", sh="true")
    squatted = os.path.dirname(owner.json("show", job)["output_dir"])
    assert squatted[-6:] != os.path.dirname(output)[-6:]
    other.sh(f"mkdir -m 777 {squatted}")
    owner("release", job)
    assert "belongs to another user" in owner("wait", job, status=126).stderr
    owner("rm", 1)
    assert sorted(path.name[0] for path in (lab.srv / ".muster").iterdir()) == ["2", "3"]


def test_the_scheduler_makes_a_files_dir_that_is_no_users(multi_user_cluster):
    lab = multi_user_cluster(1, config="shared_paths: [/srv]\nfiles_dir: /srv/files")
    lab.member("user1").run(sh="true")
    made = (lab.srv / "files").stat()
    assert (made.st_uid, stat.S_IMODE(made.st_mode)) == (0, 0o1777)


def test_one_user_cannot_take_all_connections(multi_user_cluster):
    lab = multi_user_cluster(1)
    hold = """import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
held = [socket.socket(socket.AF_UNIX) for _ in range(1025)]
for one in held: one.connect("/run/muster/scheduler.sock")
print(held[-1].recv(4096), flush=True)
sys.stdin.read()"""
    command = [*lab.shell("scheduler", "user2", "/"), "/usr/bin/python3", "-c", hold]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as greedy:
        assert b"the limit of 1024 connections" in greedy.stdout.readline()
        lab.member("user1").run(sh="true")
    lab.member("user2").run(sh="true")


def test_a_submit_host_vouches_for_its_users_but_makes_no_administrator(multi_user_cluster):
    lab = multi_user_cluster(2, config="submit_hosts: h0")
    user = lab.member("user1", "h0")
    assert user.run(sh="echo $USER $MINE", env={"MINE": "user1", "USER": "x"}).stdout == "[node-0] x user1\n"
    assert user.json("show", 1)["user"] == "user1"
    admin = lab.member("admin1", "h0")
    assert "is user1's" in admin("logs", 1, status=1).stderr
    assert "administrator" in admin("node", "drain", "h1", status=1).stderr
    assert "cannot vouch for root" in lab.member("root", "h0")("queue", status=1).stderr
    assert "`muster login`" in lab.member("user1", "h1")("queue", status=1).stderr

    identity = (lab.dir / "h1" / "identity.yaml").read_text()
    (lab.srv / "h1.pem").write_text(json.loads(re.search("certificate: (.*)", identity)[1]))
    url = "https://10.77.0.1:7460/api/v1/ListJobs"
    node = f"curl -sk --cert /srv/h1.pem --key {lab.dir}/h1/node.key {url} -d '{{}}'"
    assert (
        "not one of the scheduler's submit_hosts"
        in lab.member("root", "h1").sh(f"{node} -H 'Authorization: Vouch user1'").stdout
    )
    assert "does nothing else" in lab.member("root", "h1").sh(node).stdout


def test_a_jobs_token_acts_as_its_owner_while_its_attempt_is_the_newest(multi_user_cluster):
    lab = multi_user_cluster(1)
    admin = lab.member("admin1")
    code = f"""echo $MUSTER_JOB_TOKEN; muster run -- id -un; muster node drain h0
        muster admin token create; echo done $MUSTER_ATTEMPT; {FOREVER}"""
    job = admin.submit(sh=code)
    admin.await_log(job, "done 0")
    token, *lines = admin.log(job, "--raw")
    assert "[node-0] admin1" in lines
    assert sum(line.startswith("error:") for line in lines) == 2
    remote = {"MUSTER_ADDR": "10.77.0.1", "MUSTER_TOKEN": token}
    admin("queue", env=remote)
    admin("requeue", job)
    admin.await_log(job, "done 1")
    assert "not that of the newest attempt" in admin("queue", env=remote, status=1).stderr


def test_login_and_expired_revoked_and_foreign_tokens(muster, tmp_path):
    url = muster.cluster["scheduler"]["url"]
    (tmp_path / "laptop").mkdir()
    laptop = User(tmp_path / "laptop")
    del laptop.env["MUSTER_DIR"]

    def login(token, **options):
        return laptop(
            "login", "--name", "lab", url, stdin=laptop.write("token", f"{token}\r\n").open(), **options
        )

    token = muster.token("--note", "laptop")
    assert "an administrator" in login(token).stderr
    assert (laptop.home / ".config/muster/context.yaml").stat().st_mode & 0o077 == 0
    assert laptop.run(sh='echo "[$PRIVATE]"', env={"PRIVATE": "1"}).stdout == "[node-0] []\n"
    assert laptop.run("--export", "all", sh="echo $PRIVATE", env={"PRIVATE": "1"}).stdout == "[node-0] 1\n"
    try:
        laptop("up")
        assert [(c["name"], c["current"]) for c in laptop.json("context")] == [
            ("lab", False),
            ("local", True),
        ]
        assert laptop.json("queue", "--all") == []
        foreign = laptop.token()
        laptop("context", "lab")
    finally:
        laptop("down")
    assert len(laptop.json("queue", "--all")) == 2
    assert "is not this cluster's scheduler" in login(foreign, status=1).stderr
    assert "does not know the token" in login(token[:-32] + foreign[-32:], status=1).stderr
    assert "only lets nodes join" in login(muster.token("--join"), status=1).stderr

    [listed] = [
        t for t in json.loads(muster("admin", "token", "list", "--json").stdout) if t["note"] == "laptop"
    ]
    assert listed["token"] is None
    muster("admin", "token", "revoke", listed["id"])
    assert "has been revoked" in laptop("queue", status=1).stderr
    brief = muster.token("--user", "visitor", "--ttl", "1s")
    eventually(lambda: re.search("visitor +user +expired", muster("admin", "token", "list").stdout))
    assert "expired" in login(brief, status=1).stderr
    assert "you are visitor on" in login(muster.token("--user", "visitor")).stderr
    assert "a token cannot make another" in laptop("admin", "token", "create", status=1).stderr
    laptop("context", "--remove", "lab")
    assert "mst_" not in (laptop.home / ".config/muster/context.yaml").read_text()


def test_a_secret_is_given_at_each_start_and_shown_nowhere(muster):
    def store(value, **options):
        return muster("secret", "set", "KEY", stdin=muster.write("value", value).open(), **options)

    store("first\r\n")
    job = muster.submit("--secret", "KEY", "--hold", sh='echo "[$KEY]"')
    store("line 1\nline 2\n")
    muster("release", job)
    assert muster.log(job, "-f", "--raw") == ["[line 1", "line 2", "]"]
    assert "at most 64 KiB" in store("x" * 70000, status=2).stderr
    for slip in [
        ["secret", "set", "KEY=hush"],
        ["secret", "set", "KEY", "hush"],
        ["submit", "--secret", "KEY=hush", "--", "true"],
    ]:
        assert "hush" not in muster(*slip, status=2).stderr
    muster("secret", "rm", "KEY")
    muster("requeue", job)
    assert "the secret 'KEY' has been removed" in muster("wait", job, status=126).stderr


def test_a_certificate_renews_itself_and_an_expired_one_needs_a_token(user, join):
    cluster = user.json("up", "--config", user.write("s.yaml", "certificate_lifetime: 6s"))
    url = cluster["scheduler"]["url"]
    agent = join("extra", url)

    def certificate():
        return json.loads(re.search("certificate: (.*)", (agent.state_dir / "identity.yaml").read_text())[1])

    def has_expired(pem):
        return (
            subprocess.run(
                ["openssl", "x509", "-noout", "-checkend", "0"], input=pem.encode(), capture_output=True
            ).returncode
            != 0
        )

    first = certificate()
    eventually(lambda: has_expired(first))
    kill(cluster["scheduler"]["pid"])
    user("up")
    user.run("--nodelist", "extra", sh="true")
    agent.stop()
    eventually(lambda: has_expired(certificate()))
    (user.home / "extra.token").unlink()
    command = [user.programs / "muster-agent", "--config", user.home / "extra.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as late:
        try:
            read_until(late.stderr.fileno(), "certificate has expired")
            assert user.json("nodes")[0]["state"] != "READY"
            user.write("extra.token", user.token("--join"))
            user.run("--nodelist", "extra", "--wait-for-nodes", sh="true")
        finally:
            late.kill()


def test_a_directory_outage_turns_nobody_into_a_number(multi_user_cluster):
    lab = multi_user_cluster(1)
    accounts = lab.dir / "disk-scheduler" / "passwd"
    whole = accounts.read_text()
    user = lab.member("user1")
    ask = "curl -s -X POST --unix-socket /run/muster/scheduler.sock http://localhost/api/v1/GetCluster"
    code = f"echo logged in; read _; {ask}; muster submit --hold --no-sync -- true"
    submit = user.start("-c", code, program="/bin/sh", stdin=subprocess.PIPE, text=True)
    read_until(submit.stdout.fileno(), "logged in")
    accounts.write_text("root:x:0:0::/root:/bin/sh\n")
    print(file=submit.stdin, flush=True)
    read_until(submit.stdout.fileno(), "cannot find the name of user 61001")
    read_until(submit.stderr.fileno(), "scheduler")
    accounts.write_text(whole)
    assert user.json("show", submit.communicate()[0].strip())["user"] == "user1"
