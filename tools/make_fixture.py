"""Stores a small cluster's files in tests/fixtures/NAME.tar.gz, with what they must show in NAME.json.

A NAME that starts with "blobs" gets what goes through the blob store instead, one that starts with
"steps" gets steps, an array and a dependency, "tuning" gets experiments, "sharing" usage and claims,
"saves" workspaces, "backup" a whole backup beside a node that knows a later job, and "sealed" all that is
encrypted, with a backup that has a passphrase. "stores" gets a file store, a data set and a save that
only nodes have; it needs tests/support on the PYTHONPATH. "members" gets three schedulers and their etcd,
which has a job that the standbys lack. These have no NAME.json.
Run it once for each new format, as root and with `muster` on the PATH. Never replace a released fixture.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
SCRATCH = Path("/tmp/muster-fixture")
SCRIPT = '#!/bin/sh\n#MUSTER --hold --name held --label a=b\necho "script with $KEPT"\n'
ROLES = """
name: roles
max_restarts: 1
roles:
- {name: chief, leader: true, gpus: 1, command: "echo try $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 1 ]"}
- {name: ps, service: true, procs: 2, mem: 1G, command: sleep 600}
"""


def muster(*args: str, stdin: str = "") -> str:
    environment = {
        "PATH": "/usr/bin:/bin",
        "KEPT": "its environment",
        "MUSTER_DIR": f"{SCRATCH}/cluster",
        "HOME": str(SCRATCH),
    }
    command = [shutil.which("muster") or "muster", *args]
    return subprocess.run(
        command, input=stdin, env=environment, cwd="/", capture_output=True, text=True
    ).stdout


def query(*args: str) -> Any:  # noqa: ANN401
    return json.loads(muster(*args, "--json"))


def fill() -> dict[str, Any]:
    muster("up", "--nodes", "2", "--cpus", "4", "--mem", "8G", "--gpus", "1")
    muster("run", "-", stdin=ROLES)
    muster("run", "--request-key", "key", "--", "sh", "-c", "printf '1%%\\r100%%\\n\\303\\251'; exit 3")
    # The first jobs then lie in a table file, and the rest in the write-ahead log.
    muster("down")
    muster("up")
    muster("submit", "-", stdin=SCRIPT)
    muster("node", "drain", "node-1", "--reason", "fan")
    shown = {" ".join(args): query(*args) for job in "123" for args in [("show", job), ("logs", job)]}
    return shown | {"logs 1 --attempt 0": query("logs", "1", "--attempt", "0"), "nodes": query("nodes")}


def kill_daemons() -> None:
    cluster = query("up")
    for daemon in [cluster["scheduler"], *cluster["agents"]]:
        os.kill(daemon["pid"], signal.SIGKILL)


def leave_unreported_job() -> None:
    muster(
        "submit", "--", "sh", "-c", f"until [ -e {SCRATCH}/go ]; do sleep 0.1; done; echo unreported; exit 7"
    )
    muster("wait", "4", "--until", "running")
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(3)


def fill_blobs() -> None:
    (SCRATCH / "apart").write_text("shared_paths: []\nblob_quota: 1M\n")
    (SCRATCH / "project").mkdir()
    (SCRATCH / "project" / "code").write_text("from the snapshot\n")
    muster("up", "--config", f"{SCRATCH}/apart")
    muster("secret", "set", "KEY", stdin="a secret")
    write = """echo 7 > $MUSTER_CHECKPOINT_DIR/step; cd $MUSTER_OUTPUT_DIR; mkdir sub
        echo stored > sub/small; ln -s sub/small link; head -c 3M /dev/zero > large"""
    muster("run", "--no-sync", "--", "sh", "-c", write)
    options = [f"--sync={SCRATCH}/project", "--hold", "--resume-from=1", "--secret=KEY"]
    muster("submit", *options, "--", "sh", "-c", "echo $(cat code $MUSTER_CHECKPOINT_DIR/step) $KEY")
    time.sleep(1)
    kill_daemons()


def fill_steps() -> None:
    muster("up", "--cpus", "2")
    muster("run", "--array", "1,3", "--", "sh", "-c", "echo $MUSTER_JOB_ID; exit $((MUSTER_ARRAY_INDEX - 1))")
    muster("submit", "--hold", "--array", "1-4%1", "-d", "aftercorr:1", "--", "printenv", "KEPT")
    task = f"echo early; until [ -e {SCRATCH}/go ]; do sleep 0.1; done; echo late; exit 6"
    script = f"#!/bin/sh\n#SBATCH -o none\nsrun true\nsrun sh -c '{task}' &\n({task}); sleep 1; exit 6"
    muster("submit", "-", stdin=script)
    time.sleep(3)
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(5)


def fill_tuning() -> None:
    (SCRATCH / "quota").write_text("shared_paths: []\nlog_quota: 8M\n")
    (SCRATCH / "project").mkdir()
    (SCRATCH / "project" / "name").write_text("loss")
    muster("up", "--cpus", "2", "--config", f"{SCRATCH}/quota")
    noise = "yes | head -c 5000000"
    muster("run", "--no-sync", "--", "sh", "-c", f"{noise}; echo middle=1; {noise}; echo end=2")
    grid = ["tune", "submit", "--algorithm=grid", "--minimize=loss", "--parallel=1"]
    grid += [f"--sync={SCRATCH}/project", "--parameter=x=[2, 9, 1]", "--env=X={{x}}"]
    rule = "--early-stopping={name: asha, min_trials: 1}"
    muster(*grid, "-Jended", rule, "--max-trials=2", "--", "sh", "-c", "echo loss=$X; sleep 1")
    muster("tune", "wait", "ended")
    task = f"until [ -e {SCRATCH}/go -o $X != 9 ]; do sleep 0.1; done; echo $(cat name)=$X > m"
    muster(*grid, "-Jrunning", "--metrics-file=m", "--", "sh", "-c", task)
    time.sleep(3)
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(3)


def fill_sharing() -> None:
    muster("up", "--gpus", "2")
    muster("run", "--project=past", "--gpus=2", "--", "sleep", "1.8")
    task = f"trap '' TERM; until [ -e {SCRATCH}/go -o $MUSTER_ATTEMPT = 1 ]; do sleep 0.1; done"
    muster("submit", "--no-sync", "-D/", "--preemptible", "--gpus=2", "--", "sh", "-c", task)
    time.sleep(1)
    muster("submit", "--no-sync", "-D/", "--gpus=2", "--", "true")
    muster("submit", "--no-sync", "-D/", "--gpus=2", "--priority=1", "--", "true")
    time.sleep(1)
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(3)


def fill_saves() -> None:
    (SCRATCH / "quota").write_text("blob_quota: 1M\n")
    (SCRATCH / "project").mkdir()
    for name in ["code", "gone"]:
        (SCRATCH / "project" / name).write_text("code\n")
    muster("up", "--unshared", "--nodes", "2", "--config", f"{SCRATCH}/quota")
    sync = f"--sync={SCRATCH}/project"
    gang = "mkdir out; echo $RANK > out/metrics; ln -s $PWD/out/metrics link; rm gone"
    muster("run", sync, "--nodes=2", "--", "sh", "-c", gang)
    torn = "echo whole > model.pt; muster checkpoint; echo ha > model.pt; kill -9 $$"
    muster("run", sync, "--", "sh", "-c", torn)
    muster("run", sync, "--", "sh", "-c", "yes muster | head -c 2000000 > large")
    read = "echo * $(cat model.pt link)"
    muster("submit", sync, "--hold", "--resume-from=2", "--dependency=afterok:1", "--", "sh", "-c", read)
    time.sleep(1)
    kill_daemons()


def fill_backup() -> None:
    (SCRATCH / "project").mkdir()
    (SCRATCH / "project" / "code").write_text("code\n")
    muster("up", "--unshared")
    sync = f"--sync={SCRATCH}/project"
    muster("run", sync, "--", "sh", "-c", "echo loss=0.5; echo whole > model.pt")
    muster("admin", "backup", f"{SCRATCH}/cluster/backups")
    task = f"until [ -e {SCRATCH}/go ]; do sleep 0.1; done; echo unreported; exit 7"
    muster("submit", "--no-sync", "-D/", "--", "sh", "-c", task)
    time.sleep(1)
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(3)


def fill_sealed() -> None:
    muster("up")
    muster("secret", "set", "KEY", stdin="a secret")
    muster("submit", "--hold", "--secret=KEY", "--", "sh", "-c", "echo $KEY and $KEPT")
    muster(
        "reserve",
        "create",
        "window",
        "--maintenance",
        "--start=now+3000days",
        "--duration=1h",
        "--repeat=3000d",
    )
    muster("admin", "user", "disable", "visitor", "--reason=left")
    muster("admin", "backup", f"{SCRATCH}/cluster/backups", "--passphrase", stdin="open sesame")
    muster("submit", "--", "sh", "-c", f"until [ -e {SCRATCH}/go ]; do sleep 0.1; done; echo $KEPT; exit 7")
    time.sleep(1)
    kill_daemons()
    (SCRATCH / "go").touch()
    time.sleep(3)


def fill_stores() -> None:
    from peer_hosts import PeerHosts

    cluster = SCRATCH / "cluster"
    (cluster / "store").mkdir(parents=True)
    with PeerHosts(cluster, 2, "file_store: $DIR/store") as hosts:
        hosts.user("data", "put", "--project", "default", "words", hosts.user.write("text", "a data set\n"))
        hosts.user.run(sh="for number in $(seq 2500); do echo same > $number; done")
        hosts.user("admin", "move-files")
        (cluster / "store").rename(SCRATCH / "away")
        hosts.user.run(sh="for number in 1 2 3 4 5; do yes $number | head -c 2097152; done > model")
        time.sleep(1)
    (SCRATCH / "away").rename(cluster / "store")
    for path in cluster.iterdir():
        if path.name not in ("scheduler", "h0", "h1", "store"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def fill_members() -> None:
    cluster = query("up", "--schedulers", "3")
    muster("run", "--", "echo", "on all three")
    time.sleep(1)
    for standby in cluster["schedulers"][1:]:
        os.kill(standby["pid"], signal.SIGKILL)
    muster("submit", "--hold", "--name=late", "--", "true")
    etcds = subprocess.check_output(["pgrep", "-f", f"^muster-etcd .*{SCRATCH}/cluster/"]).split()
    for pid in [cluster["scheduler"]["pid"], cluster["agents"][0]["pid"], *etcds]:
        os.kill(int(pid), signal.SIGKILL)
    for spare in SCRATCH.glob("cluster/*/replication/etcd/data/member/wal/*.tmp"):
        spare.unlink()


def is_state(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    name = Path(member.name).name
    left_out = ("ballast", "LOG", "scheduler.", "scheduler-1.", "scheduler-2.", "node-0.", "node-1.", "etcd-")
    return None if name.startswith(left_out) else member


def main() -> None:
    name = sys.argv[1]
    SCRATCH.mkdir()
    if name.startswith("blobs"):
        fill_blobs()
    elif name.startswith("steps"):
        fill_steps()
    elif name.startswith("stores"):
        fill_stores()
    elif name.startswith("members"):
        fill_members()
    elif name.startswith("sharing"):
        fill_sharing()
    elif name.startswith("saves"):
        fill_saves()
    elif name.startswith("backup"):
        fill_backup()
    elif name.startswith("sealed"):
        fill_sealed()
    elif name.startswith("tuning"):
        fill_tuning()
    else:
        lines = [f"{json.dumps(command)}: {json.dumps(value)}" for command, value in fill().items()]
        (FIXTURES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        leave_unreported_job()
    with tarfile.open(FIXTURES / f"{name}.tar.gz", "x:gz") as archive:
        archive.add(SCRATCH / "cluster", "cluster", filter=is_state)
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
