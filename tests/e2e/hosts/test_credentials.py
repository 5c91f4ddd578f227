"""Credentials are planted in a job, and searched for where they must not be."""

import base64
import json
import re
import shutil

from harness import ROOT, eventually, gate
from pulling import said

PLANTED = {place: f"hush{place}0123456789" for place in ["argument", "setup", "variable", "shell", "secret"]}


def found_in(data):
    """The places whose credential is in these bytes, as it is or in base64."""

    def forms(text):
        return [text.encode(), *(base64.b64encode(bytes(shift) + text.encode())[4:-4] for shift in range(3))]

    return {place for place, text in PLANTED.items() if any(form in data for form in forms(text))}


def found_below(directory):
    def content(path):
        try:
            return path.read_bytes() if path.is_file() and not path.name.startswith("ballast") else b""
        except FileNotFoundError:
            return b""

    return {(place, str(path)) for path in directory.rglob("*") for place in found_in(content(path))}


def plant(user, *options, sh, setup="true"):
    assert user.sh(f"echo {PLANTED['secret']} | muster secret set KEY").returncode == 0
    options += (
        "--secret",
        "KEY",
        "-e",
        f"NOTE={PLANTED['variable']}",
        "--setup",
        f"{setup} {PLANTED['setup']}",
    )
    command = ["sh", "-c", sh, "sh", "--api-key", PLANTED["argument"]]
    return user("submit", *options, "--", *command, env={"CLOUD_KEY": PLANTED["shell"]}).stdout.strip()


def all_views(user, jobs):
    """What every command and every reading method of the API tells this user."""
    commands = ["queue --all", "nodes", "gpus", "shares", "usage", "tune list", "reserve list"]
    commands += [
        f"{verb} {job}" for job in jobs for verb in ["show", "explain", "logs", "metrics", "wait --timeout 0"]
    ]
    lines = [f"muster {command} {option}" for command in commands for option in ["", "--json"]]
    lines += ["muster top --once --all", *(f"muster top --once {job}" for job in jobs)]
    slurm = user.programs / "slurm"
    lines += [f"{slurm}/squeue -t all -o %all", f"{slurm}/sacct -a -l", f"{slurm}/scontrol show job"]
    socket = "curl -s --unix-socket /run/muster/scheduler.sock http://muster"
    bodies = [{}, {"all": True}, {"finished": True}, {"after": 0}, *({"job": job} for job in jobs)]
    protos = "".join(path.read_text() for path in (ROOT / "proto").glob("*api.proto"))
    methods = re.findall(r"rpc ((?:Get|List|Read|Search|Explain|Watch)\w*)\(", protos)
    lines += [f"{socket}/api/v1/{method} -d '{json.dumps(body)}'" for method in methods for body in bodies]
    return user.sh("exec 2>&1; " + "\n".join([*lines, f"{socket}/metrics"])).stdout.encode()


def test_others_the_store_the_backup_and_the_nodes_have_none(multi_user_cluster):
    lab = multi_user_cluster(1)
    owner, other, admin = map(lab.member, ["user1", "user2", "admin1"])
    running = plant(owner, sh=f"echo started; {gate('/srv/go')}")
    waiting = plant(owner, "--hold", sh='echo "$KEY $NOTE $CLOUD_KEY $2"')
    unprepared = plant(owner, sh="true", setup="ls")
    failed = plant(owner, sh='echo "Traceback (most recent call last):\nValueError: bad key $2" >&2; exit 1')
    slip = owner("submit", "--hold", "--", f"KEY={PLANTED['argument']}", "true").stdout.strip()
    jobs = [running, waiting, unprepared, failed, slip]
    owner.await_log(running, "started")
    owner("wait", unprepared, failed, status=None)

    assert found_in(all_views(owner, jobs)) >= {"argument", "setup", "variable"}
    views = all_views(other, jobs)
    assert found_in(views) == set()
    assert b'"command":["sh"]' in views.replace(b" ", b"")
    search = "curl -s --unix-socket /run/muster/scheduler.sock http://muster/api/v1/SearchJobs -d"
    for text in PLANTED.values():
        request = json.dumps({"text": text, "finished": True})
        assert json.loads(other.sh(f"{search} '{request}'").stdout)["jobs"] == []
    on_node = lab.member("user2", "h0").sh(f"grep -rsh hush {lab.dir}/h0 /dev/shm /proc/[0-9]*/environ -a")
    assert found_in(on_node.stdout.encode()) == set()
    assert found_below(lab.dir / "scheduler" / "store") == set()

    (lab.srv / "go").touch()
    owner("wait", running)
    eventually(lambda: found_below(lab.dir / "h0") == set())
    # What these two printed is in their logs.
    owner("rm", unprepared, failed)
    passphrase = admin.write("passphrase", "correct horse\r\n")
    assert (
        "no passphrase"
        not in admin("admin", "backup", "/srv/backup", "--passphrase-file", passphrase.name).stderr
    )
    assert found_below(lab.srv / "backup") == set()
    [key] = (lab.dir / "scheduler" / "keys").iterdir()
    assert not any(
        key.read_bytes() in path.read_bytes() for path in (lab.srv / "backup").rglob("*") if path.is_file()
    )
    owner("release", waiting)
    assert found_in(owner("logs", "-f", waiting).stdout.encode()) == PLANTED.keys() - {"setup"}


def test_a_site_may_show_commands_but_never_variables(multi_user_cluster):
    lab = multi_user_cluster(1, config="show_commands: true")
    job = plant(lab.member("user1"), "--hold", sh="true")
    assert found_in(all_views(lab.member("user2"), [job])) == {"argument", "setup"}


def test_a_backup_restores_on_a_bare_host_only_with_its_passphrase(unshared):
    backups = unshared.outside("backups")
    unshared("secret", "set", "KEY", stdin=unshared.write("value", "hush").open())
    job = unshared.submit("--hold", "--secret", "KEY", sh="echo $KEY")
    assert "no passphrase" in unshared("admin", "backup", backups).stderr
    right, wrong = (unshared.write(name, f"\ufeff{name} \u00e9\r\n") for name in ["right", "wrong"])
    unshared("admin", "backup", backups, "--passphrase-file", right)
    assert (
        "another passphrase"
        in unshared("admin", "backup", backups, "--passphrase-file", wrong, status=2).stderr
    )
    assert unshared.query("admin", "backup", backups)["has_passphrase"]
    unshared("down")
    shutil.rmtree(unshared.dir / "scheduler")
    assert "--passphrase" in unshared("admin", "restore", backups, status=1).stderr
    assert "passphrase" in unshared("admin", "restore", backups, "--passphrase-file", wrong, status=1).stderr
    unshared(
        "admin", "restore", backups, "--passphrase", stdin=unshared.write("typed", "right \u00e9\n").open()
    )
    unshared.cluster = unshared.json("up")
    unshared("release", job)
    assert said(unshared("logs", "-f", job)) == ["hush"]


def test_a_deleted_secret_is_in_no_later_backup(unshared):
    """It is encrypted, so it is known by its name and its size."""
    value = unshared.outside("value")
    value.write_bytes(base64.b64encode(bytes(range(256)) * 180))
    backups = [unshared.outside(name) for name in ["before", "after"]]
    unshared("secret", "set", "KEY", stdin=value.open())
    unshared("admin", "backup", backups[0])
    unshared("secret", "rm", "KEY")
    unshared("admin", "backup", backups[1])
    before, after = (
        sum(path.stat().st_size for path in each.rglob("*") if path.suffix in (".sst", ".log", ".blob"))
        for each in backups
    )
    assert after < value.stat().st_size // 2 < before


def test_a_store_without_its_key_is_refused_and_left_alone(muster):
    job = muster.submit("--hold", sh="true")
    muster("admin", "backup", muster.outside("backups"))
    muster("down")
    keys = muster.dir / "scheduler" / "keys"
    keys.rename(muster.outside("keys"))
    assert "key" in muster("up", status=1).stderr
    shutil.copytree(muster.outside("keys"), keys, dirs_exist_ok=True)
    muster.cluster = muster.json("up")
    assert muster.json("show", job)["spec"]["roles"][0]["command"] == ["sh", "-c", "true"]
