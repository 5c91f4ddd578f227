"""Slurm's commands. tests/slurm compares them with Slurm's own."""

import json
import re
import signal
import subprocess

import pytest
from corpus import read_headers
from harness import BIN, EXAMPLES, FOREVER, PATIENCE, Terminal, eventually, gate, is_alive, kill, read_until
from images import make_image


def test_public_headers_are_read():
    refused = []
    for name, lines in read_headers().items():
        command = [BIN / "slurm/sbatch", "--test-only"]
        read = subprocess.run(
            command, input="\n".join(["#!/bin/sh", *lines, "true"]), capture_output=True, text=True
        )
        assert read.stderr.count("without effect") <= 1, name
        if read.returncode != 0:
            refused.append("{ partition }" in " ".join(lines) and "is not an option" in read.stderr)
    assert refused == [True, True]


def test_the_script_runs_once_and_srun_starts_its_tasks(unshared):
    script = """#!/bin/bash -l
#SBATCH -N2 -n3 --gpus-per-task=1 --qos=high --mail-type=END -o logs/%x-%j.out -e logs/%j.err
echo $SLURM_TASKS_PER_NODE $SLURM_JOB_GPUS ${RANK-none} ${MASTER_ADDR-none} $(scontrol show hostnames)
srun -l sh -c 'echo $SLURMD_NODENAME $SLURM_LOCALID $MUSTER_GPU_UUIDS $(wc -l <$MUSTER_HOSTFILE)' | sort
srun --gpu-bind=none -n2 -N1 printenv CUDA_VISIBLE_DEVICES | uniq
echo complaint >&2
"""
    path = unshared.write("job.sh", "\ufeff" + script.replace("\n", "\r\n"))
    ran = unshared("run", "--pull", path)
    assert "warning: without effect here: --qos\n" in ran.stderr
    assert unshared.read("logs/job.sh-1.out").replace("GPU-simulated-node-", "").splitlines() == [
        "2,1 0,1 none none 127.0.0.1 127.0.0.2",
        "0: 127.0.0.1 0 0-0 2",
        "1: 127.0.0.1 1 0-1 2",
        "2: 127.0.0.2 0 1-0 2",
        "0,1",
    ]
    assert unshared.read("logs/1.err") == "complaint\n"
    assert len(ran.stdout.splitlines()) == 6


def test_tasks_take_as_many_nodes_as_they_need(unshared):
    def ask(*options, **more):
        return unshared.slurm("srun", *options, "printenv", "SLURM_TASKS_PER_NODE", **more)

    assert set(ask("-n", 20).stdout.split()) == {"7(x2),6"}
    assert set(ask("-N", "2-9").stdout.split()) == {"1(x4)"}
    assert set(ask("-n", 2, "--gpus-per-task=4", "-w", "127.0.0.2,node-3").stdout.split()) == {"1(x2)"}
    assert "job not submitted" in ask("-n", 33, status=1).stderr
    whole = unshared.sbatch(
        "--wait", "--exclusive", "--mem=0", sh="echo $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE"
    )
    unshared("pull", whole, ".")
    assert unshared.read(f"slurm-{whole}.out") == "8 4\n"
    assert (
        unshared.json("show", whole)["replicas"][0]["memory_mib"] == unshared.json("nodes")[0]["memory_mib"]
    )


def test_srun_steps_are_unharmed_by_a_scheduler_restart(user):
    cluster = user.up_unshared("--nodes", 2, "--cpus", 2)
    up, go, over = map(user.outside, ["up", "go", "over"])
    task = f"echo before; touch {up}$SLURM_PROCID; {gate(go)}; echo during; touch {over}$SLURM_PROCID; exit 3"
    job = user.sbatch(
        "-N2", sh=f"srun sh -c '{task}' 2>/dev/null & {gate(go)}; srun echo after 2>/dev/null; wait $!"
    )
    user.await_file(f"{up}0")
    user.await_file(f"{up}1")
    kill(cluster["scheduler"]["pid"])
    go.touch()
    user.await_file(f"{over}1")
    user("up")
    user("wait", job, status=3)
    user("pull", job, ".")
    assert sorted(user.read("slurm-1.out").split()) == sorted(2 * ["before", "during", "after"])
    assert user.json("show", job)["attempt"] == 0


@pytest.mark.slow
def test_more_steps_than_a_job_may_have_at_once_each_run_once(user):
    user("up", "--cpus", 4)
    starts = 'for n in $(seq 1100); do srun -Q -n1 --exact sh -c "flock -s gate true; echo $n >> ran" & done'
    crowded = "until muster exec $MUSTER_JOB_ID -- true 2>&1 | grep -q 'steps at once'; do sleep 1; done"
    user.sbatch("--wait", "-n4", sh=f"exec 9> gate; flock 9; {starts}; {crowded}; flock -u 9; wait")
    assert sorted(map(int, user.read("ran").split())) == list(range(1, 1101))


def test_a_step_leaves_nothing_behind_and_ends_with_its_job(unshared):
    left, new, pid = map(unshared.outside, ["left", "new", "pid"])
    code = f"""srun -N1 -n1 -r1 sh -c 'setsid {FOREVER} & echo $! > {left}'
        srun --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || exec {FOREVER}'; echo waited $?
        srun sh -c 'echo $$ > {new}$SLURM_PROCID; mv {new}$SLURM_PROCID {pid}$SLURM_PROCID
            trap "echo last words; exit" TERM; {FOREVER} & wait' &
        trap wait TERM; wait"""
    job = unshared.sbatch("-N2", sh=code)
    unshared.await_file(f"{pid}0")
    unshared.await_file(f"{pid}1")
    eventually(lambda: not is_alive(int(left.read_text())))
    unshared.slurm("scancel", job)
    unshared("wait", job, status=143)
    assert not any(is_alive(int(unshared.read(f"{pid}{rank}"))) for rank in range(2))
    unshared("pull", job, ".")
    assert "waited 143" in unshared.read("slurm-1.out")
    assert unshared.read("slurm-1.out").count("last words") == 2


def test_srun_alone_passes_on_signals_and_gives_its_job_the_outcome(unshared):
    srun = unshared.start(
        "-N2", "sh", "-c", f"trap 'exit 9' INT; echo up $SLURM_PROCID; {gate('never')}", program="slurm/srun"
    )
    eventually(lambda: unshared("logs", "sh", "--step", 1, status=None).stdout.count("up") == 2)
    srun.send_signal(signal.SIGINT)
    assert srun.wait(PATIENCE) == 9
    assert (
        unshared.slurm("sacct", "-nP", "-o", "JobID,State,ExitCode").stdout
        == "1|FAILED|9:0\n1.0|FAILED|9:0\n"
    )

    unshared.slurm("salloc", "-N4", "--exclusive", "--no-shell")
    waiting = unshared.start("true", program="slurm/srun")
    read_until(waiting.stderr.fileno(), "first in line")
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(PATIENCE) == 1
    assert "did not start in time" in unshared.slurm("srun", "-I", "true", status=1).stderr
    assert [job["id"] for job in unshared.json("queue")] == ["2"]
    terminal = Terminal(unshared, "--jobid=2", "-n1", "--pty", "sh", program="slurm/srun")
    terminal.type("stty size; exit 3\r", until="30 100")
    assert terminal.leave() == 3


def test_listings_keep_to_their_formats_and_to_text(unshared):
    unshared("node", "drain", "node-3", "--reason", "fan")
    running = unshared.sbatch("-J", "a|b\x1b[2J", "--gres=gpu:2", "-c8", "-t", "1-0", sh=FOREVER)
    unshared("wait", running, "--until", "running")
    array = unshared.sbatch("--hold", "--array=4-9%2", "-J", "2024", sh="true")
    assert unshared.slurm("squeue", "--me", "-o", "%.9i|%4j|%t|%l|%b|%R").stdout.splitlines() == [
        "    JOBID|NAME|ST|TIME_LIMIT|TRES_PER_NODE|NODELIST(REASON)",
        "2_[4-9%2]|2024|PD|UNLIMITED|N/A|(JobHeldUser)",
        "        1|a|b\\|R|1-00:00:00|gres:gpu:2|127.0.0.1",
    ]
    assert unshared.slurm("squeue", "-h", "-t", "R", "-O", "JobID:3,State:8").stdout == "1  RUNNING \n"
    assert unshared.slurm(
        "sacct", "-X", "--parsable2", "-j", running, "-j", array, "-o", "JobID,JobName,NodeList"
    ).stdout.splitlines() == [
        "JobID|JobName|NodeList",
        "1|a_b\\x1b[2J|127.0.0.1",
        "2_[4-9%2]|2024|None assigned",
    ]
    assert unshared.slurm("sinfo", "-h", "-o", "%t %D %N %C %E").stdout.splitlines() == [
        "alloc 1 127.0.0.1 8/0/0/8 none",
        "idle 2 127.0.0.2,127.0.0.3 0/16/0/16 none",
        "drain 1 127.0.0.4 0/0/8/8 fan",
    ]
    assert f"StdOut={unshared.home}/slurm-1.out" in unshared.slurm("scontrol", "show", "job", running).stdout
    assert "GresUsed=gpu:2" in unshared.slurm("scontrol", "show", "node", "node-0").stdout
    for command, error in [
        (["squeue", "-j", 99], "squeue: error: Invalid job id specified"),
        (["squeue", "-o", "%s"], "there is no field '%s'"),
        (["sacct", "-o", "Colour"], "Invalid field requested"),
        (["scancel"], "No job identification provided"),
        (["scontrol", "reboot"], "they are show, update, write, hold"),
    ]:
        assert error in unshared.slurm(*command, status=1).stderr
    assert "did you mean '--nodes'" in unshared.slurm("sbatch", "--ndoes=2", status=255).stderr
    unshared.slurm("scancel", "--me", "--state=PENDING")
    assert unshared.slurm("squeue", "-h", "-o", "%i").stdout == "1\n"


def test_a_requeued_job_keeps_its_id_and_its_output(unshared):
    job = unshared.sbatch(
        "--wait",
        sh=f"""echo run ${{SLURM_RESTART_COUNT-0}}
        ((SLURM_RESTART_COUNT)) || {{ scontrol requeue $SLURM_JOB_ID; {FOREVER}; }}""",
    )
    unshared("pull", job, ".")
    assert re.findall(r"run \d", unshared.read(f"slurm-{job}.out")) == ["run 0", "run 1"]


def test_without_a_shared_path_steps_run_in_each_nodes_snapshot(unshared_cluster):
    user = unshared_cluster()
    user.write("sub/code", "from the snapshot\n")
    job = user.sbatch("--wait", "-N2", sh="cd sub; srun sh -c 'cat code; pwd; echo >> mine; wc -l < mine'")
    user("pull", job, "out")
    each = ["from the snapshot", f"{user.home}/sub", "1"]
    assert sorted(user.read("out/slurm-1.out").splitlines()) == sorted(2 * each)


def test_a_step_or_a_whole_job_runs_in_a_container(root, unshared):
    image = make_image(unshared.home / "image.tar", Env=["WHERE=image"])
    unshared.write("data/set", "mounted\n")
    look = "sh -c 'echo $SLURM_PROCID $WHERE $LATE $(cat /app/private/note /data/set)'"
    inside = f"--container-image={image} --container-mounts=$PWD/data:/data:ro"
    code = f"""export WHERE=script LATE=exported
        srun {inside} {look} | sort
        srun -n1 -N1 {inside} --container-env=WHERE {look}
        srun --container-image=/absent.tar true"""
    unshared.sbatch("--wait", "-N2", sh=code, status=1)
    unshared("pull", 1, ".")
    lines = unshared.read("slurm-1.out").splitlines()
    assert lines[:3] == [
        f"{who} exported from the image mounted" for who in ["0 image", "1 image", "0 script"]
    ]
    assert "cannot read the image '/absent.tar'" in lines[3]
    alone = unshared.slurm("srun", "-N2", f"--image={image}", "cat", "/app/private/note")
    assert alone.stdout == 2 * "from the image\n"


def test_dry_run_shows_what_a_script_asks_for(user):
    script = user.write(
        "job.sh",
        "\n#!/bin/sh\n#SBATCH -N 4 --gres=gpu:a100:8 --mem-per-gpu=2G -c 6 -t 1:30\ntrue\n#SBATCH -N 9\n",
    )
    read = user("submit", "--dry-run", "--json", "--nodes", 2, script)
    spec = json.loads(read.stdout)
    role = spec["roles"][0]
    assert (spec["time_limit_s"], role["replicas"], role["cpus"], role["memory_mib"], role["gpus"]) == (
        120,
        2,
        6,
        16384,
        8,
    )
    assert "does not start with a #! line; it runs with /bin/sh" in read.stderr
    assert "job.sh:5: #SBATCH lines after the first command are not read" in read.stderr


def test_the_example_trains_under_srun(unshared):
    script = unshared.write(
        "sum.py",
        "import torch, torch.distributed as d\nd.init_process_group('gloo')\n"
        "x = torch.ones(1)\nd.all_reduce(x)\nprint('sum', x.item())\nd.destroy_process_group()\n",
    )
    unshared.slurm("sbatch", "--wait", EXAMPLES / "train.sbatch", script)
    unshared("pull", 1, ".")
    assert unshared.read("slurm-1.out").count("sum 2.0") == 2


def test_a_step_gets_only_what_it_asks_for(unshared):
    code = """umask; umask 007; srun sh -c umask
        srun --export=NONE sh -c 'echo ${MINE-unset}'
        srun --gres=none sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"'"""
    unshared.sbatch("--wait", "--gres=gpu:1", sh=code, env={"MINE": "x"}, umask=0o077)
    unshared("pull", 1, ".")
    assert unshared.read("slurm-1.out").split() == ["0077", "0007", "unset", "[]"]
    assert (unshared.home / "slurm-1.out").stat().st_mode & 0o777 == 0o600
    steps = unshared.slurm("sacct", "-nP", "-j", "1.2", "--units=G", "-o", "JobID,ReqMem,AveRSS")
    assert steps.stdout == "1|0G|\n1.2||\n"
    assert "cannot use 2 nodes" in unshared.slurm("srun", "-N2", "-n1", "true").stderr


def test_ctrl_c_ends_a_step_that_waits(unshared):
    up = unshared.outside("up")
    job = unshared("alloc").stdout.strip()
    unshared.start("exec", job, "--", BIN / "slurm/srun", "sh", "-c", f"touch {up}; {FOREVER}")
    unshared.await_file(up)
    waiting = unshared.start(f"--jobid={job}", "true", program="slurm/srun")
    read_until(waiting.stderr.fileno(), "waiting for other steps")
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(PATIENCE) == 143


def test_a_script_waits_for_the_scheduler_and_is_told_of_its_time_limit(user):
    cluster = user.up_unshared()
    # The output is read while there is no scheduler to pull from.
    up, go, output = map(user.outside, ["up", "go", "output"])
    user.sbatch("-p", "gpu", "-o", output, sh=f"touch {up}; {gate(go)}; squeue -h -p gpu -o %i >seen")
    user.await_file(up)
    kill(cluster["scheduler"]["pid"])
    go.touch()
    eventually(lambda: "waiting for it" in output.read_text())
    user("up")
    user("wait", 1)
    user("pull", 1, ".")
    assert user.read("seen") == "1\n"
    user(
        "run",
        "--pull",
        "--time",
        "1s",
        user.write("slow", f"#!/bin/sh\n#SBATCH -o out\n{FOREVER}\n"),
        status=143,
    )
    assert "JOB 2 ON 127.0.0.1 CANCELLED DUE TO TIME LIMIT" in user.read("out")
