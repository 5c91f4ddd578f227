"""Snapshots, requirements, setups and caches."""

import os
import re

from harness import FOREVER, eventually, gate, read_until
from images import make_wheel


def blobs(user):
    return {path.name for path in (user.dir / "scheduler" / "blobs").glob("*/*")}


def test_the_code_that_runs_is_what_was_submitted_and_each_replica_has_its_own(unshared_cluster):
    user = unshared_cluster()
    user.write("src/train.py", "import helper, os; print(helper.WORD, os.getcwd() == os.environ['ORIGIN'])")
    user.write("src/helper.py", "WORD = 'original'")
    user.write("run.sh", "#!/bin/sh\necho $MUSTER_REPLICA >> mine; cat mine; readlink data").chmod(0o755)
    (user.home / "data").symlink_to("/mnt/data")
    script = user("submit", "--hold", "src/train.py", env={"ORIGIN": str(user.home)}).stdout.strip()
    user.write("src/helper.py", "WORD = 'edited'")
    user("release", script)
    assert user.log(script, "-f") == ["[node-0] original True"]
    lines = user("run", "--replicas", 2, "--", "./run.sh").stdout.splitlines()
    assert sorted(lines) == ["[node-0] /mnt/data", "[node-0] 0", "[node-1] /mnt/data", "[node-1] 1"]
    assert not (user.home / "mine").exists()
    assert user.run("--chdir", "src", sh="ls helper.py").stdout == "[node-0] helper.py\n"
    assert user.run("--sync=src", sh="ls helper.py").stdout == "[node-0] helper.py\n"
    assert user.run("--no-sync", sh="pwd").stdout == f"[node-0] {user.home}\n"
    for options, words in [
        (["--sync=absent", "--"], "there is no directory"),
        (["--sync", "src"], "write --sync=DIR"),
        (["--sync", "--no-sync", "--"], "contradict"),
    ]:
        assert words in user("submit", "--dry-run", *options, "true", status=2).stderr
    assert "does not travel" in user.run(sh="true", env={"VIRTUAL_ENV": f"{user.home}/.venv"}).stderr


def test_only_what_changed_is_sent_and_what_no_job_needs_is_dropped(unshared_cluster):
    user = unshared_cluster("retention_interval: 100ms")
    weights = os.urandom(5 << 20)
    user.write("weights", weights)
    user.write("code", "one")
    user.run(sh="true")
    first = blobs(user)
    user.write("code", "two")
    user.write("weights", weights[:-1] + bytes([weights[-1] ^ 1]))
    assert user.run(sh="cat code").stdout == "[node-0] two\n"
    # The code, one of the weights' three blobs, the list of files and its root.
    assert len(blobs(user) - first) == 4
    user("rm", 1)
    eventually(lambda: len(blobs(user)) == len(first))
    user("requeue", 2)
    user("wait", 2)
    user("rm", 2)
    eventually(lambda: blobs(user) == set())


def test_too_large_a_snapshot_names_its_biggest_files_and_a_home_is_not_taken(unshared_cluster):
    user = unshared_cluster("snapshot_limit: 2M")
    user.write("data/big.bin", bytes(3 << 20))
    user.write("small", "x")
    error = user("submit", "--", "true", status=2).stderr
    assert "over the limit of 2 MiB; the biggest files are data/big.bin (3.0 MiB), small (1 B)" in error
    assert ".musterignore" in error
    assert user.json("queue", "--all") == []
    at_home = user.run(sh="ls small", env={"HOME": str(user.home)}, status=2)
    assert "a home directory is not sent unasked" in at_home.stderr
    assert blobs(user) == set()


def test_requirements_are_installed_once_and_setup_runs_in_them(unshared_cluster):
    user = unshared_cluster()
    make_wheel(user.home / "wheels", "greeting", {"greeting.py": "WORD = 'hello'"})
    user.write("requirements.txt", "\ufeff--no-index\r\n--find-links wheels\r\ngreeting\r\n")
    options = [
        "--requirements",
        "requirements.txt",
        "--setup",
        "python -c 'import greeting; print(greeting.WORD)' > word",
    ]
    first = user.run("--nodes", 2, *options, sh="cat word")
    assert sorted(first.stdout.splitlines()) == ["[node-0] hello", "[node-1] hello"]
    assert "installing the requirements" in first.stderr
    assert "installing" not in user.run(*options, sh="cat word").stderr
    make_wheel(user.home / "wheels", "greeting", {"greeting.py": "WORD = 'goodbye'"})
    assert user.run(*options, sh="cat word").stdout == "[node-0] goodbye\n"
    user.run(*options[:3], "touch $VIRTUAL_ENV/changed", sh="test -e $VIRTUAL_ENV/changed")
    user.run(*options, sh="test ! -e $VIRTUAL_ENV/changed")
    assert "join the commands" in user("submit", *options, "--setup", "x", "--", "true", status=2).stderr
    user.write("requirements.txt", "--no-index\nabsent\n")
    failed = user.run(*options, sh="true", status=1).stderr
    assert re.search(
        "on node-. could not start: `pip install` of its requirements exited with code 1", failed
    )
    assert "No matching distribution found for absent" in failed
    assert "absent.txt" in user("submit", "--requirements", "absent.txt", "--", "true", status=2).stderr


def test_a_slow_setup_holds_the_gang_back_and_a_failing_one_frees_it(unshared):
    go, started = unshared.outside("go"), unshared.outside("started")
    setup = f"if [ $MUSTER_NODE = node-1 ]; then echo compiling; {gate(go)}; echo broken >&2; exit 9; fi"
    job = unshared.submit("--nodes", 4, "--gpus", 4, "--setup", setup, sh=f"touch {started}")
    behind = unshared.submit("--nodes", 4, "--gpus", 4, sh="true")
    eventually(lambda: [r["state"] for r in unshared.json("show", job)["replicas"]].count("PREPARED") == 3)
    eventually(lambda: "running the setup: compiling" in unshared("show", job).stdout)
    assert unshared.json("show", job)["message"] == "waiting for node-1 on node-1: running the setup"
    go.touch()
    unshared("wait", job, status=9)
    unshared("wait", behind)
    shown = unshared.json("show", job)
    assert (shown["reason"], shown["failure"]["node"]) == ("LAUNCH_FAILED", "node-1")
    assert shown["failure"]["log_tail"] == "compiling\nbroken"
    assert not started.exists()


def test_setup_runs_once_on_a_node(muster):
    # Only on a shared path do a node's replicas have one directory.
    make = "echo once >> count; printf '#!/bin/sh\\ncat count' > made; chmod +x made"
    assert muster("run", "--replicas", 3, "--setup", make, "--", "./made").stdout.count("once") == 3


def test_setup_ends_with_a_cancel(unshared):
    file = unshared.outside("pid")
    job = unshared.submit("--setup", f"setsid {FOREVER} & echo $! > new; mv new {file}; wait", sh="true")
    pid = eventually(lambda: file.exists() and file.read_text().strip())
    unshared("cancel", job)
    unshared("wait", job, status=143)
    assert not os.path.exists(f"/proc/{pid}")


def test_a_long_transfer_shows_progress(unshared_cluster):
    user = unshared_cluster()
    user.write("data", os.urandom(8 << 20))
    # Progress shows after a second, and three of the four reads take longer than that.
    user.prefix = [
        "strace",
        "-o",
        "/dev/null",
        "-e",
        "trace=pread64",
        "-e",
        "inject=pread64:delay_enter=400000",
    ]
    submit = user.start("submit", "--", "true", env={"ASAN_OPTIONS": "detect_leaks=0"})
    user.prefix = []
    assert re.search(
        r"sending the snapshot: \d.0 MiB of 8.0 MiB", read_until(submit.stderr.fileno(), "job 1")
    )


def test_a_cache_is_cut_to_its_limit_but_not_under_a_running_job(user, join):
    cluster = user.json("up", "--unshared")
    user("node", "drain", "node-0")
    agent = join("small", cluster["scheduler"]["url"], cache_limit="3M", cpus=4)
    fill = """cd $MUSTER_CACHE_DIR; for f in old new; do head -c 2M /dev/zero > $f; done
        touch -d yesterday old; pwd"""
    holder = user.submit(sh=f"{fill}; {FOREVER}")
    data = user.home / eventually(lambda: user.log(holder, "--raw"))[0]
    assert data.is_relative_to(agent.state_dir)
    user.run("--sync=" + str(user.write("code/file", "x").parent), sh="true")
    eventually(lambda: not (data.parent / "code").exists())
    assert sorted(os.listdir(data)) == ["new", "old"]
    user("cancel", holder)
    eventually(lambda: os.listdir(data) == ["new"])
