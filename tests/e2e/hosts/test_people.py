"""People who leave, and the record of who did what."""

import subprocess

import pytest
from harness import BIN, FOREVER, eventually, gate


def by(token):
    return {"env": {"MUSTER_ADDR": "10.77.0.1", "MUSTER_TOKEN": token}}


def audit(admin, *options):
    return [
        (each["user"], each["action"], each["subject"]) for each in admin.query("admin", "audit", *options)
    ]


def test_a_removed_administrator_and_all_her_tokens_lose_their_rights(multi_user_cluster):
    lab = multi_user_cluster(1)
    admin, owner, root = map(lab.member, ["admin1", "user1", "root"])
    job = owner.submit(sh=FOREVER)
    owner("wait", job, "--until", "running")
    own = admin.token()
    child = admin("admin", "token", "create", **by(own)).stdout.strip()
    planted = admin("admin", "token", "create", "--user", "user2", "--admin", **by(own)).stdout.strip()
    for token in [own, child, planted]:
        assert admin("exec", job, "--", "id", "-un", **by(token)).stdout == "user1\n"
    assert {each["issuer"] for each in root.query("admin", "token", "list") if each["kind"] != "join"} == {
        "admin1"
    }

    lab.edit("group", "61100:admin1", "61100:")
    for token in [own, child]:
        assert "is user1's" in admin("exec", job, "--", "true", **by(token), status=None).stderr
    assert "no longer an administrator" in admin("queue", **by(planted), status=1).stderr
    root("admin", "token", "revoke", own)
    assert "void with the one that made it" in admin("queue", **by(child), status=1).stderr
    fresh = admin.token()
    root("admin", "token", "revoke", "--user", "admin1")
    assert "revoked" in admin("queue", **by(fresh), status=1).stderr


def test_a_token_has_a_longest_life(multi_user_cluster):
    lab = multi_user_cluster(1)
    user = lab.member("user1")
    assert "at most 365d" in user("admin", "token", "create", "--ttl", "3650d", status=2).stderr
    token = user.token("--ttl", "365d")
    with (lab.dir / "scheduler.yaml").open("a") as config:
        config.write("max_token_ttl: 1s\n")
    lab.muster("admin", "reload")
    eventually(lambda: "expired" in user("queue", **by(token), status=None).stderr)


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("shadow", "user1:!:20000::::::", "user1:!:20000:::::1:", "has expired"),
        ("passwd", "user1:x:61001:", "someone:x:61009:", "no longer exists"),
    ],
    ids=["expired", "deleted"],
)
def test_an_account_that_is_gone_runs_nothing(multi_user_cluster, file, old, new, words):
    lab = multi_user_cluster(1)
    user, admin = lab.member("user1"), lab.member("admin1")
    # Its password is locked already. Neither that nor its shell counts.
    lab.edit("passwd", "user1:/bin/sh", "user1:/usr/sbin/nologin")
    token = user.token()
    admin.run("--no-sync", "-D/", sh="true", **by(token))
    waiting = user.submit("--hold", sh="touch /srv/ran")
    lab.edit(file, old, new)
    assert words in admin("submit", "--", "true", **by(token), status=1).stderr
    admin("release", waiting)
    assert admin("wait", waiting, status=None).returncode != 0
    assert not (lab.srv / "ran").exists()


def test_a_quota_of_no_jobs_holds_for_preemptible_ones_too(multi_user_cluster):
    user = multi_user_cluster(1, config="users: {user1: {max_jobs: 0}}").member("user1")
    for options in [[], ["--preemptible"]]:
        assert "--preemptible" not in user("submit", *options, "--", "true", status=1).stderr


def test_a_disabled_user_is_stopped_and_loses_nothing_and_a_removed_one_is_gone(multi_user_cluster):
    lab = multi_user_cluster(1)
    user, admin = lab.member("user1"), lab.member("admin1")
    token = user.token()
    user.sh("echo hush | muster secret set KEY")
    job = user.submit(
        sh=f"echo $MUSTER_ATTEMPT >> attempts; muster checkpoint; echo $(cat attempts); {FOREVER}"
    )
    user.await_log(job, "0")
    assert "administrator" in user("admin", "user", "disable", "admin1", status=1).stderr
    admin("admin", "user", "disable", "user1", "--reason", "on leave")
    eventually(lambda: admin.json("show", job)["state"] == "PENDING")
    assert "disabled" in admin.json("show", job)["message"]
    for options in [{}, by(token)]:
        assert "disabled" in user("queue", status=1, **options).stderr
    lab.kill("scheduler")
    lab.start("scheduler")
    assert {each["name"]: each["reason"] for each in admin.query("admin", "user", "list")}[
        "user1"
    ] == "on leave"

    admin("admin", "user", "enable", "user1")
    user.await_log(job, "0 1")
    user("queue", **by(token))
    admin("admin", "user", "remove", "user1")
    admin("wait", job, status=None)
    assert admin.json("show", job)["state"] == "CANCELLED"
    admin.await_log(job, "0 1")
    admin("admin", "user", "enable", "user1")
    assert user.query("secret", "list") == []
    user("queue", status=1, **by(token))
    user("logs", job, status=1)


def test_all_of_many_jobs_follow_their_user_out_and_back(multi_user_cluster):
    lab = multi_user_cluster(1)
    user, admin = lab.member("user1"), lab.member("admin1")
    blocker = admin.submit("--exclusive", sh=FOREVER)
    admin("wait", blocker, "--until", "running")
    user.sh("for _ in $(seq 300); do muster submit --no-sync -D/ -- touch /srv/ran; done")

    def count(key, value):
        return sum(job[key] == value for job in admin.query("queue", "--all", "--user", "user1"))

    admin("admin", "user", "disable", "user1")
    eventually(lambda: count("reason", "HELD") == 300)
    admin("admin", "user", "enable", "user1")
    eventually(lambda: count("reason", "HELD") == 0)
    admin("admin", "user", "remove", "user1")
    lab.kill("scheduler")
    lab.start("scheduler")
    admin("cancel", blocker)
    eventually(lambda: count("state", "CANCELLED") == 300)
    assert not (lab.srv / "ran").exists()


def test_a_new_account_of_an_old_name_gets_nothing_of_the_old_ones(multi_user_cluster):
    lab = multi_user_cluster(1)
    user, admin = lab.member("user1"), lab.member("admin1")
    token = user.token()
    user.sh("echo hush | muster secret set KEY")
    user.run("--name", "old", sh="echo hush | tee $MUSTER_CACHE_DIR/note result")
    waiting = user.submit("--hold", sh="touch /srv/ran")

    lab.edit("passwd", "user1:x:61001:61001", "user1:x:61011:61011")
    user.cwd = "/srv"
    user.env["HOME"] = "/srv"
    for command in ["logs 1", "pull 1 --list", "requeue 1", f"release {waiting}", "show old"]:
        user(*command.split(), status=1)
    assert "hush" not in user("show", 1, "--json").stdout
    assert user.query("secret", "list") == user.query("admin", "token", "list") == []
    assert "no secret 'KEY'" in user("submit", "--secret", "KEY", "--", "true", status=2).stderr
    assert "void" in user("queue", status=1, **by(token)).stderr
    assert user.run("--no-sync", sh="id -u; ls $MUSTER_CACHE_DIR").stdout == "[node-0] 61011\n"
    admin("release", waiting)
    assert "earlier account" in admin.json("show", waiting)["message"]
    assert not (lab.srv / "ran").exists()
    assert ("", "user.replace", "user1") in audit(admin)

    admin("admin", "user", "enable", "--same-person", "user1")
    assert user.log(1) == ["[node-0] hush"]


@pytest.mark.parametrize("before", ["admin restore", "admin user enable --same-person"])
def test_nor_after_a_restore_or_a_needless_word_that_it_is_the_same_person(multi_user_cluster, before):
    lab = multi_user_cluster(1)
    user, root = lab.member("user1"), lab.member("root")
    user.sh("echo hush | muster secret set KEY")
    if before == "admin restore":
        root("admin", "backup", "/srv/backups")
        lab.kill("scheduler")
        restore = [
            BIN / "muster",
            "admin",
            "restore",
            "--config",
            lab.dir / "scheduler.yaml",
            lab.srv / "backups",
        ]
        subprocess.run(restore, check=True)
        lab.start("scheduler")
    else:
        root(*before.split(), "user1")
    eventually(lambda: 61001 in [each["uid"] for each in lab.member("root").query("admin", "user", "list")])
    lab.edit("passwd", "user1:x:61001:61001", "user1:x:61011:61011")
    assert user.query("secret", "list", cwd="/srv", env={"HOME": "/srv"}) == []


def test_changes_of_rights_and_nodes_and_entries_into_jobs_are_audited(multi_user_cluster):
    lab = multi_user_cluster(2)
    user, admin = lab.member("user1"), lab.member("admin1")
    job = user.submit("--nodelist", "h0", sh=f"echo on; {gate('/srv/go')}")
    user.await_log(job, "on")
    user("exec", job, "--", "true")
    token = admin.query("admin", "token", "create", "--user", "user2")["id"]
    acts = {
        f"admin token revoke {token}": ("token.revoke", token),
        "node drain h1": ("node.drain", "h1"),
        "node label h1 ib": ("node.label", "h1"),
        "node resume h1": ("node.resume", "h1"),
        "reserve create w --maintenance --start tomorrow --duration 1h": ("reservation.create", "w"),
        "reserve rm w": ("reservation.remove", "w"),
        f"exec {job} -- true": ("job.enter", job),
        f"logs {job}": ("job.logs", job),
        f"cancel {job}": ("job.cancel", job),
        "admin user disable user2": ("user.disable", "user2"),
        "node remove h1": ("node.remove", "h1"),
    }
    for command in acts:
        admin(*command.split())
    # An act that has been acknowledged has its entry.
    lab.kill("scheduler")
    with (lab.dir / "scheduler.yaml").open("a") as config:
        config.write("submit_hosts: h0\n")
    lab.start("scheduler")
    expected = [("admin1", *act) for act in [("token.create", token), *acts.values()]]
    assert audit(admin, "--user", "admin1", "--since", "1h") == expected
    assert ("", "config.change", "submit_hosts") in audit(admin)
    assert [action for _, action, _ in audit(admin, "--user", "user1")] == [
        "job.enter",
        "job.logs",
        "job.cancel",
    ]
    assert "administrator" in user("admin", "audit", status=1).stderr
    assert "user.disable" in admin("top", "--once", "--view", "audit").stdout


def test_a_submit_hosts_word_runs_nothing_as_an_administrator_beside_the_scheduler(multi_user_cluster):
    """The lab's hosts have one kernel, so its nodes count as the scheduler's own host."""
    admin = multi_user_cluster(1, config="submit_hosts: h0").member("admin1", "h0")
    admin("queue")
    for command in ["submit -- true", "admin token create", "web"]:
        assert "a submit host's word is not enough" in admin(*command.split(), status=1).stderr


def test_unix_groups_and_a_default_project(multi_user_cluster):
    config = """projects: {vision: {users: ['@team']}}
queues: {fast: {users: ['@team']}}
users: {user1: {default_project: vision}, "*": {max_jobs: 5}}"""
    lab = multi_user_cluster(1, config=config)
    member, other = lab.member("user1"), lab.member("user2")
    assert member.json("show", member.submit("--queue", "fast", sh="true"))["spec"]["project"] == "vision"
    for options in [["--project", "vision"], ["--queue", "fast"]]:
        assert "user2" in other("submit", *options, "--", "true", status=None).stderr
    lab.edit("group", "61101:user1", "61101:user1,user2")
    other.run("--project", "vision", "--queue", "fast", sh="true")
    assert "useradd" not in lab.member("admin1")("doctor", status=None).stdout
